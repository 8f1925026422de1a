"""The defaults of `recipe = 'robust'` for a detector. A config's own values override them."""

model = dict(
    restore_contrast=True,
    overlap_decay=True,
    favour_small=False,
    backbone_rank=16,
    separate_images=True,
)
dapl = dict(
    passes=dict(source=1, target=1),
    labeller=dict(views='auto', threshold=0.5, ignore_above=0.28),
    shrink_images='auto',
    restyle_source=True,
    source_view=[dict(type='StrongColour', strength=0.3, grey_prob=0, blur_prob=0)],
    target_view=[dict(type='StrongColour', strength=0.3, grey_prob=0, blur_prob=0)],
    average_over=0.4,
    guard=True,
)
optim_wrapper = dict(optimizer=dict(lr=4e-4))
