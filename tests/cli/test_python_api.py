"""`mmreclip.adapt` and its results, as a script or a notebook uses them."""

import gc
import html
import logging
import multiprocessing
import random
import signal

import numpy as np
import pytest
import torch
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.visualization import Visualizer

import mmreclip
from mmreclip.engine.hooks.console import ConsoleHook
from mmreclip.engine.runner import AdaptationRunner
from tests.cli.conftest import SPECIAL_CHARACTER_NAMES
from tests.toy import are_states_equal, read_trained_weights


@pytest.fixture
def classifier_keywords(dapl_run, tiny):
    """The flags of `dapl_run`, as Python values."""
    return dict(
        source=dapl_run.parent / 'clean',
        target=dapl_run.parent / 'shifted',
        val=dapl_run.parent / 'shifted',
        wording=dict(zip(SPECIAL_CHARACTER_NAMES, (['red'], 'yellow', 'green thing'), strict=True)),
        model='tiny-vit',
        weights=tiny / 'clip.safetensors',
        cfg_options={'dapl.source_steps': 9, 'dapl.joint_steps': 9},
    )


@pytest.fixture
def detector_keywords(detector_run, toy):
    """The flags of `detector_run` other than `--val`."""
    return dict(
        source=detector_run.parent / 'clear',
        target=detector_run.parent / 'foggy',
        target_domain='foggy',
        wording=list(zip(SPECIAL_CHARACTER_NAMES, ('car', 'person', 'bus'), strict=True)),
        model=detector_run.parent / 'upstream.py',
        weights=toy['model.weights'],
        size=(160, 96),
        cfg_options={
            'dapl': dict(source_steps=3, joint_steps=3),
            'dapl.labeller.threshold': 0.35,
            'dapl.labeller.ignore_above': 0.2,
        },
    )


def get_process_state():
    objects = gc.get_objects()
    return dict(
        generators=(random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()),
        instances=[
            list(each._instance_dict) for each in (DefaultScope, MMLogger, MessageHub, Visualizer)
        ],
        signals=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        start_method=multiprocessing.get_start_method(allow_none=True),
        runner_count=sum(issubclass(type(each), AdaptationRunner) for each in objects),
        frozen_count=gc.get_freeze_count(),
        open_logs=sum(type(each) is logging.FileHandler and bool(each.stream) for each in objects),
    )


def test_alternating_tasks_give_the_commands_weights_and_leave_no_state(
    classifier_keywords, detector_keywords, dapl_run, detector_run, tmp_path, device, capsys
):
    calls = [
        ('classifier', classifier_keywords, dapl_run),
        ('detector', detector_keywords, detector_run),
        ('classifier', classifier_keywords, dapl_run),
    ]
    gc.collect()
    before = get_process_state()
    for index, (task, keywords, expected_run) in enumerate(calls):
        run = mmreclip.adapt(task, work_dir=tmp_path / str(index), device=device, **keywords)
        assert run.report_path.is_file()
        assert '\ndevice =' not in (run.work_dir / 'config.py').read_text()
        assert ('device      CPU' in capsys.readouterr().out) == (device == 'cpu')
        if not torch.cuda.is_available():  # the commands ran on the default device
            paths = (each / 'adapted.safetensors' for each in (run.work_dir, expected_run))
            assert are_states_equal(*map(read_trained_weights, paths))
    assert mmreclip.evaluate(run, keywords['val'], device=device).score == run.score
    assert get_process_state() == before
    assert mmreclip.load(run).classes == run.classes


def test_results_display_their_scores_with_escaped_names(classifier_keywords, tmp_path):
    run = mmreclip.adapt('classifier', work_dir=tmp_path / '<b>', **classifier_keywords)
    for results in (run, mmreclip.evaluate(run, classifier_keywords['val'])):
        page = results._repr_html_()
        assert '<script' not in page
        assert '<b>' not in page
        assert f'<td>{results.score:.1f}</td>' in page
        for name in SPECIAL_CHARACTER_NAMES:
            assert name in html.unescape(page)
            assert name in repr(results)


def test_ctrl_c_saves_and_raises_keyboard_interrupt(
    classifier_keywords, dapl_run, tmp_path, monkeypatch
):
    def interrupt_step(*_):
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(ConsoleHook, 'after_optimizer_step', interrupt_step)
        with pytest.raises(KeyboardInterrupt):
            mmreclip.adapt('classifier', work_dir=tmp_path, **classifier_keywords)
    assert (tmp_path / 'iter_1.safetensors').exists()
    mmreclip.adapt('classifier', work_dir=tmp_path, resume=True, **classifier_keywords)
    paths = (each / 'adapted.safetensors' for each in (tmp_path, dapl_run))
    assert are_states_equal(*map(read_trained_weights, paths))


@pytest.mark.parametrize(
    ('keywords', 'message'),
    [
        (dict(task='detection'), "adapt.task cannot be 'detection'. Expected: 'detector' or"),
        (dict(workdir='run'), "Did you mean 'work_dir'"),
        (dict(target=None), 'adapt.target cannot be None. Expected: a path.'),
        (dict(classes=['a', ' ']), 'lacks a name'),
        (dict(classes={'a', 'b'}), 'adapt.classes cannot be'),
        (dict(merge='van=car'), 'adapt.merge cannot be'),
        (dict(recipe='zero_shot'), "'zero-shot'"),
        (dict(seed=-1), '--seed must be a whole number from 0'),
        (dict(size=(64, 64)), '--size applies to a detector'),
        (dict(task='detector', size='64'), 'not of the form WxH'),
        (dict(task='detector', label_column='kind'), '--label-column applies to a classifier'),
        (dict(device=0), "Expected: 'cpu' or 'cuda"),
        (dict(device='mps'), "--device cannot be 'mps'"),
        (dict(device='cuda:99'), 'is not available'),
        (dict(resume=True, overwrite=True), 'Give only one'),
        (dict(target_labels=['nowhere.csv']), '--target-labels nowhere.csv does not exist'),
        (dict(devices=2, device='cpu', cfg_options=dict(model=object)), 'takes only literals'),
    ],
)
def test_bad_keywords_are_refused_before_anything_is_written(
    tmp_path, monkeypatch, keywords, message
):
    monkeypatch.delenv('LOCAL_RANK', raising=False)  # tools/train.py sets it in this process
    defaults = dict(task='classifier', target=tmp_path, work_dir=tmp_path / 'run', classes='a,b')
    with pytest.raises(mmreclip.InputError, match=message):
        mmreclip.adapt(**defaults | keywords)
    assert not list(tmp_path.iterdir())
