"""Bad input stops before training, with the cause and the fix."""

import pytest

from mmreclip import InputError
from mmreclip.apis import training
from tests.toy import build_toy_config

CASES = {
    'missing root': ({'data_root': 'nowhere'}, r'nowhere/clear does not exist.*data_root=DIR'),
    'missing target': ({'dapl.target': 'nowhere'}, 'nowhere does not exist'),
    'no images': ({'dapl.target.path': 'bert'}, 'holds no images'),
    'no labels': ({'train_dataloader.dataset.path': 'foggy'}, 'No labels were found'),
    'class not in labels': (
        {'model.classes': ['car', 'buss']},
        "no class 'buss'. Did you mean 'bus'",
    ),
    'class twice': ({'model.classes': ['car', 'Car']}, 'twice'),
    'classes as one word': ({'model.classes': 'car'}, 'must list'),
    'missing weights': ({'model.weights': 'nowhere.pth'}, 'nowhere.pth does not exist'),
    'weights do not fit': ({'model.bbox_head.num_dyhead_blocks': 2}, 'does not fit the model'),
    'weights in load_from': ({'load_from': __file__}, r'belong in model\.weights'),
    'top-level key': ({'dataroot': 'data'}, "Did you mean 'data_root'"),
    'model key': ({'model.wieghts': 'a'}, "'model.wieghts'. Did you mean 'weights'"),
    'dapl key': ({'dapl.source_step': 1}, "'dapl.source_step'. Did you mean 'source_steps'"),
    'labeler key': ({'dapl.labeller.treshold': 1}, "Did you mean 'threshold'"),
    'head key': ({'model.bbox_head.early_fusion': True}, "Unknown key 'early_fusion'"),
    'test key': ({'model.test_cfg.score_threshold': 0}, "Did you mean 'score_thr'"),
    'dataset key': ({'train_dataloader.dataset.pth': 'a'}, "Unknown key 'pth'"),
    'loader key': ({'train_dataloader.batchsize': 2}, "Did you mean 'batch_size'"),
    'optimizer key': ({'optim_wrapper.optimizer.learning_rate': 1}, "Unknown key 'learning_rate'"),
    'type': ({'optim_wrapper.optimizer.type': 'AdamX'}, "Unknown type 'AdamX'"),
    'teacher': ({'dapl.teacher': 'EMA!'}, 'dapl.teacher cannot be'),
    'steps': ({'dapl.joint_steps': -1}, 'cannot be -1.*greater than or equal to 0'),
    'length elsewhere': ({'train_cfg.max_iters': 5}, 'would do nothing'),
    'part': ({'model.trainable': ['head']}, "no part 'head'"),
    'nothing trains': ({'model.ptt': False, 'model.vfr': False}, 'Nothing would train'),
    'choice by labels': ({'default_hooks.checkpoint.save_best': 'auto'}, 'target labels'),
    'size': ({'image_size': 640}, r'must be \(width, height\)'),
}


@pytest.mark.parametrize(('options', 'message'), CASES.values(), ids=CASES)
def test_bad_input_is_refused_before_training(toy, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        training.run_training(build_toy_config(toy, tmp_path, **options))
    assert not list(tmp_path.glob('*.safetensors'))


def test_a_misspelled_key_in_the_config_file_is_refused(toy, tmp_path):
    cfg = build_toy_config(toy, tmp_path)
    cfg.my_own_variable = cfg.train_dataloader_for_later = 1
    training.build_runner(cfg)
    cfg.val_dataloder = cfg.train_dataloader
    with pytest.raises(InputError, match="Did you mean 'val_dataloader'"):
        training.build_runner(cfg)
