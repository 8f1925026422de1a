"""Full fine-tuning: stage 1 is row 5 of the paper's Table 8, and stage 3 is row 6."""

_base_ = 'dapl_clip_visda.py'

model = dict(trainable='all', ptt=False, vfr=False)
optim_wrapper = dict(optimizer=dict(lr=2e-6))
__zero_shot = dict(model=dict(name='ViT-B-16'))
__fine_tuned = dict(
    model=dict(name='ViT-B-16', trainable='all', ptt=False, vfr=False),
    train_dataloader=dict(dataset=dict(type='ClassifiedImages')),
)
paper = dict(
    zero_shot=dict(score=82.3, weights="OpenAI's ViT-B", setting=__zero_shot),
    source_only=dict(score=88.1, weights="OpenAI's ViT-B", setting=__fine_tuned),
    adapted=dict(score=92.1, weights="OpenAI's ViT-B", setting=__fine_tuned),
)
