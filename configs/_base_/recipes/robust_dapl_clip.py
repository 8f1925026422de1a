"""The defaults of `recipe = 'robust'` for `AdaptedCLIP`. A config's own values override them."""

model = dict(target_head=True)
dapl = dict(labeller='robust', guard=True)
