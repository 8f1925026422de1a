"""The defaults of `recipe = 'robust'` for `ReCLIP`. A config's own values override them."""

reclip = dict(labeller='robust')
