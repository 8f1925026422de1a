"""Restyling source images like the target's."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmreclip.detection import UnlabelledImages
from mmreclip.detection.datasets.domain_pair import DetectionDomainPair
from mmreclip.detection.datasets.pipelines import build_training_pipeline
from mmreclip.detection.datasets.restyling import restyle_image
from mmreclip.engine.domain_pair import SampleSpec

PIPELINE = [dict(type='LoadImageFromFile'), dict(type='PackDetInputs')]


def create_image(seed, height=96, width=160):
    cells = np.random.default_rng(seed).integers(40, 216, (12, 20, 3), np.uint8)
    return cv2.resize(cells, (width, height), interpolation=cv2.INTER_NEAREST)


@given(height=st.integers(1, 70), width=st.integers(1, 70))
def test_an_image_restyled_like_itself_is_unchanged(height, width):
    image = create_image(0, height, width)
    assert np.array_equal(restyle_image(image, image), image)


@pytest.mark.parametrize(('transmission', 'expected_transmission'), [(0.3, 0.3), (0, 0.1)])
def test_uniform_haze_is_reproduced_down_to_the_minimum_gain(transmission, expected_transmission):
    image, airlight = create_image(0), np.array([200, 180, 160])

    def add_haze(factor):
        return airlight + factor * (image - image.mean((0, 1)))

    reference = add_haze(transmission).round().astype(np.uint8)[:, ::-1].repeat(2, 0).repeat(2, 1)
    assert np.abs(restyle_image(image, reference) - add_haze(expected_transmission)).max() < 2


def test_a_blurred_reference_removes_fine_detail_but_not_coarse_contrast():
    image = create_image(0)
    restyled = restyle_image(image, cv2.GaussianBlur(create_image(1), (0, 0), 2))
    edge_ratio = cv2.Laplacian(restyled, cv2.CV_32F).std() / cv2.Laplacian(image, cv2.CV_32F).std()
    assert edge_ratio < 0.5 < restyled.std() / image.std()


@pytest.mark.parametrize(
    ('has_target', 'expected_colors'),
    [(True, {(0, 0, 200), (0, 200, 0), (9, 9, 9)}), (False, {(9, 9, 9)})],
)
def test_some_source_samples_get_the_color_of_each_target_image(
    tmp_path, has_target, expected_colors
):
    colors = dict(source=[(9, 9, 9)], target=[(200, 0, 0), (0, 200, 0)] * has_target)
    datasets = {}
    for domain in filter(colors.get, colors):
        (tmp_path / domain).mkdir()
        for index, color in enumerate(colors[domain]):
            Image.new('RGB', (40, 30), color).save(tmp_path / domain / f'{index}.png')
        datasets[domain] = UnlabelledImages(str(tmp_path / domain), pipeline=PIPELINE)
    pipeline = build_training_pipeline(PIPELINE, [dict(type='RandomRestyle')])
    data = DetectionDomainPair(datasets, dict.fromkeys(datasets, pipeline), PIPELINE)
    images = data.build_batch([SampleSpec('source', 0, seed) for seed in range(20)])['inputs']
    assert {tuple(image[:, 0, 0].tolist()) for image in images} == expected_colors
