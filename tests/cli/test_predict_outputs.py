"""`mmreclip predict` with thresholds, YOLO and VOC output, and video."""

import shutil
import weakref

import av
import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection

import mmreclip
from mmreclip.apis import inference, video_target
from mmreclip.detection.datasets.formats import read_labels
from mmreclip.storage.results import Results
from mmreclip.utils.csv_files import read_csv
from mmreclip.utils.drawn_images import plan_drawn_paths
from mmreclip.utils.video import read_frames
from tests.cli.conftest import SPECIAL_CHARACTER_NAMES, run_cli
from tests.cli.test_docs import extract_commands
from tests.paths import ROOT

FRAME_RATE = 25


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scenes(detector_run):
    return [Image.open(path) for path in sorted(detector_run.parent.glob('foggy_val/*.png'))[:6]]


@pytest.fixture
def photos(scenes, tmp_path):
    """Return files by their stems in a dataset: two share a name, and one has an EXIF rotation."""
    names = {'a': 'a.jpg', 'a_2': 'a.png', 'day_1_b_v2': 'day 1/b.v2.png', 'phone': 'phone.jpg'}
    paths = {stem: tmp_path / 'photos' / name for stem, name in names.items()}
    (tmp_path / 'photos/day 1').mkdir(parents=True)
    for scene, path in zip(scenes, paths.values(), strict=False):
        scene.save(path)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    scenes[3].rotate(90, expand=True).save(paths['phone'], exif=exif)
    return paths


def encode_video(path, images, codec='libx264rgb', rotation=0, **options):
    """The default codec is lossless."""
    with av.open(str(path), 'w') as container:
        stream = container.add_stream(codec, FRAME_RATE, options=dict(qp='0', **options))
        stream.width, stream.height = images[0].size
        stream.pix_fmt = 'rgb24' if codec == 'libx264rgb' else 'yuv420p'
        if rotation:
            stream.set_display_rotation(rotation)
        for image in [*images, None]:
            container.mux(stream.encode(image and av.VideoFrame.from_image(image)))
    return path


def build_gray_frames(count):
    return [Image.new('RGB', (32, 16), (4 * index,) * 3) for index in range(count)]


def read_gray_indices(directory):
    return [
        round(Image.open(path).getpixel((0, 0))[0] / 4) for path in sorted(directory.glob('0*'))
    ]


def predict_confident_boxes(run, photos):
    """Return (names, clipped boxes) by stem, at the suggested thresholds."""
    predictor, expected = mmreclip.load(run), {}
    for stem, path in photos.items():
        detections = predictor(path)
        rows = detections.rows(sure_only=True)
        boxes = np.reshape([row.box for row in rows], (-1, 4)).clip(0, detections.size * 2)
        assert len(rows) < len(detections)
        expected[stem] = [row.label for row in rows], boxes
    assert sum(len(names) for names, _ in expected.values()) > 3
    return expected


def assert_same_boxes(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for stem, (names, boxes) in actual.items():
        assert list(names) == expected[stem][0]
        np.testing.assert_allclose(np.reshape(boxes, (-1, 4)), expected[stem][1], atol=tolerance)


@pytest.mark.parametrize('output_format, tolerance', [('yolo', 1e-3), ('voc', 0.5)])
def test_a_dataset_loads_in_our_reader(detector_run, photos, output_format, tolerance):
    run_cli('predict', detector_run, 'photos', '--format', output_format, '--out', 'dataset')
    labels = read_labels('dataset')
    actual = {
        file.path.stem: ([box.name for box in boxes], [box.corners for box in boxes])
        for file, boxes in labels.images
    }
    assert_same_boxes(actual, predict_confident_boxes(detector_run, photos), tolerance)
    assert not any(labels.skipped.values())
    assert {Image.open(file.path).size for file, _ in labels.images} == {(160, 96)}


def test_yolo_output_loads_in_supervision(detector_run, photos):
    supervision = pytest.importorskip('supervision')
    run_cli('predict', detector_run, 'photos', '--format', 'yolo', '--out', 'yolo')
    dataset = supervision.DetectionDataset.from_yolo(
        'yolo/images/train', 'yolo/labels/train', 'yolo/data.yaml'
    )
    actual = {
        path.rpartition('/')[2][:-4]: ([dataset.classes[i] for i in boxes.class_id], boxes.xyxy)
        for path, _, boxes in dataset
    }
    assert_same_boxes(actual, predict_confident_boxes(detector_run, photos), 1e-3)


def test_voc_output_loads_in_torchvision(detector_run, photos):
    run_cli('predict', detector_run, 'photos', '--format', 'voc', '--out', 'VOCdevkit/VOC2012')
    actual = {}
    for image, target in VOCDetection('.', image_set='train'):
        objects = target['annotation']['object']
        assert image.size == (160, 96)
        actual[target['annotation']['filename'][:-4]] = (
            [each['name'] for each in objects],
            [list(map(int, each['bndbox'].values())) for each in objects],
        )
    assert_same_boxes(actual, predict_confident_boxes(detector_run, photos), 0.5)


def test_a_dataset_is_replaced_only_with_overwrite_and_while_unchanged(
    detector_run, photos, tmp_path
):
    arguments = ['predict', detector_run, 'photos', '--format', 'yolo', '--out']
    run_cli(*arguments, 'yolo')
    with pytest.raises(SystemExit, match='--overwrite'):
        run_cli(*arguments, 'yolo')
    run_cli(*arguments, 'yolo', '--overwrite', '--score-threshold', 1)
    assert [path.read_text() for path in tmp_path.glob('yolo/labels/train/*')] == [''] * 4
    (edited := tmp_path / 'yolo/labels/train/a.txt').write_text('0 0.5 0.5 0.1 0.1\n')
    with pytest.raises(SystemExit, match='have changed'):
        run_cli(*arguments, 'yolo', '--overwrite')
    assert edited.read_text()
    with pytest.raises(SystemExit, match='input directory'):
        run_cli(*arguments, 'photos/yolo')
    assert sorted(path.name for path in tmp_path.iterdir()) == ['photos', 'yolo']


def test_the_score_threshold_filters_coco(detector_run, photos):
    scores = {}
    for name, flags in dict(all=[], some=['--score-threshold', 0.3]).items():
        run_cli('predict', detector_run, 'photos', '--out', f'{name}.json', *flags)
        scores[name] = [each['score'] for each in COCO(f'{name}.json').anns.values()]
    assert scores['some'] == [score for score in scores['all'] if score >= 0.3]
    assert 0 < len(scores['some']) < len(scores['all'])


@pytest.mark.parametrize(
    'flags, message',
    [
        (['--out', 'out.csv', '--score-threshold', 50], 'from 0 to 1'),
        (['--out', 'out.csv', '--frame-step', 0], '--frame-step'),
        (['--out', 'out', '--format', 'yolo'], 'does not apply to a classification run'),
    ],
)
def test_invalid_flags_are_refused(dapl_run, flags, message):
    with pytest.raises(SystemExit, match=message):
        run_cli('predict', dapl_run, dapl_run.parent / 'shifted', *flags)


def test_drawn_files_have_one_extension_and_distinct_names(tmp_path):
    names = ['a.jpg', 'A.png', 'a.tif', 'a_2.png', 'b.c.jpeg', 'a.MOV']
    paths = plan_drawn_paths(tmp_path / 'drawn', [tmp_path / name for name in names], '--draw')
    expected = ['a.jpg', 'A_3.jpg', 'a_4.jpg', 'a_2.jpg', 'b.c.jpg', 'a.mp4']
    assert [path.name for path in paths] == expected


def test_a_video_gives_its_frames_boxes_and_a_drawn_video(detector_run, scenes, tmp_path):
    scenes = [scene.crop((0, 0, 159, 95)) for scene in scenes]  # odd sides
    encode_video(tmp_path / 'a:b.mkv', scenes)
    arguments = ['predict', detector_run, 'a:b.mkv', '--out', 'out.json', '--overwrite']
    arguments += ['--draw', 'drawn', '--frame-step', 2, '--batch-size', 2]
    run_cli(*arguments)
    predictor, coco = mmreclip.load(detector_run), COCO('out.json')
    assert [(each['frame'], each['time']) for each in coco.imgs.values()] == [
        (number, number / FRAME_RATE) for number in (0, 2, 4)
    ]
    drawn = list(read_frames(tmp_path / 'drawn/a:b.mp4'))
    assert [frame.time for frame in drawn] == pytest.approx([0, 0.08, 0.16])
    for image_id, (frame, expected) in enumerate(
        zip(drawn, predictor(scenes[::2]), strict=True), 1
    ):
        scores = [each['score'] for each in coco.imgToAnns[image_id]]
        np.testing.assert_allclose(scores, expected.scores, atol=1e-4)
        errors = [
            np.square(np.asarray(frame.image, float)[:95, :159] - np.asarray(image)).mean()
            for image in (expected.draw(), expected.image)
        ]
        assert errors[0] < errors[1] or not expected.rows(sure_only=True)
    assert len(predictor('a:b.mkv')) == len(scenes)

    run_cli(*arguments)  # replaces its own video
    shutil.copy('a:b.mkv', 'drawn/a:b.mp4')
    with pytest.raises(SystemExit, match='your own'):
        run_cli(*arguments)


def test_a_classifier_writes_a_row_for_each_frame_and_holds_one_batch(
    dapl_run, tmp_path, monkeypatch, capsys
):
    paths = sorted(dapl_run.parent.glob('shifted/*/*'))
    encode_video(tmp_path / 'clip.mp4', list(map(Image.open, paths)))
    (tmp_path / 'broken.mp4').write_bytes(b'video')
    references, live_counts = [], []

    def read_counted_frames(*args):
        for frame in read_frames(*args):
            references.append(weakref.ref(frame.image))
            live_counts.append(sum(reference() is not None for reference in references))
            yield frame

    monkeypatch.setattr(inference, 'read_frames', read_counted_frames)
    run_cli(
        *('predict', dapl_run, paths[0], 'broken.mp4', 'clip.mp4'),
        *('--out', 'out.csv', '--batch-size', 4, '--draw', 'drawn'),
    )
    first, *rows = read_csv(tmp_path / 'out.csv')
    assert first['frame'] == ''
    assert [(row['image'], int(row['frame']), row['label']) for row in rows] == [
        ('clip.mp4', number, result.label)
        for number, result in enumerate(mmreclip.load(dapl_run)(paths))
    ]
    assert max(live_counts) <= 10 < len(rows)
    assert 'broken.mp4' in capsys.readouterr().err


def test_frames_are_upright(tmp_path):
    image = Image.new('RGB', (32, 16))
    image.paste('white', (0, 0, 8, 8))
    path = encode_video(tmp_path / 'phone.mov', [image], rotation=-90)
    (frame,) = read_frames(path)
    assert frame.image.size == (16, 32)
    assert frame.image.getpixel((15, 0)) == (255, 255, 255)  # a clockwise quarter turn


@pytest.mark.parametrize(
    'name, codec', [('a.avi', 'mpeg4'), ('a.h264', 'libx264'), ('a.mpg', 'mpeg2video')]
)
def test_other_containers_give_each_frame_in_order(tmp_path, name, codec):
    frames = list(read_frames(encode_video(tmp_path / name, build_gray_frames(50)[::10], codec)))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(5) / FRAME_RATE)
    assert [round(frame.image.getpixel((0, 0))[0] / 40) for frame in frames] == list(range(5))


def test_a_playlist_named_like_a_video_is_refused(tmp_path):
    encode_video(tmp_path / 'other.mp4', build_gray_frames(2))
    (tmp_path / 'list.mp4').write_text('ffconcat version 1.0\nfile other.mp4\n')
    with pytest.raises(mmreclip.InputError, match='Cannot read the video'):
        next(read_frames(tmp_path / 'list.mp4'))


@pytest.mark.parametrize('keyframe_interval', [250, 4])
def test_a_target_video_is_sampled_evenly(tmp_path, monkeypatch, keyframe_interval):
    monkeypatch.setattr(video_target, 'MAX_FRAME_COUNT', 5)
    options = {'g': str(keyframe_interval), 'x264-params': 'scenecut=0'}
    path = encode_video(tmp_path / 'clip.mp4', build_gray_frames(40), **options)
    directory = video_target.resolve_target(str(path), tmp_path / 'run')
    assert read_gray_indices(tmp_path / directory) == [4, 12, 20, 28, 36]
    assert video_target.resolve_target(str(path), tmp_path / 'run') == directory


def test_a_directory_of_videos_shares_the_frames_by_length(tmp_path, monkeypatch):
    monkeypatch.setattr(video_target, 'MAX_FRAME_COUNT', 4)
    (tmp_path / 'videos').mkdir()
    frames = build_gray_frames(40)
    encode_video(tmp_path / 'videos/a.mp4', frames[:30])
    encode_video(tmp_path / 'videos/b.mp4', frames[30:])
    directory = video_target.resolve_target('videos', tmp_path / 'run')
    assert read_gray_indices(tmp_path / directory) == [5, 15, 25, 35]
    encode_video(tmp_path / 'videos/b.mp4', frames[:10])
    assert video_target.resolve_target('videos', tmp_path / 'run') != directory
    frames[0].save('videos/photo.jpg')
    assert video_target.resolve_target('videos', tmp_path / 'run') == 'videos'


@pytest.mark.parametrize('task', ['detector', 'classifier'])
def test_a_run_adapts_to_a_video_and_resumes(
    task, detector_arguments, classifier_arguments, tmp_path, monkeypatch
):
    monkeypatch.setattr(video_target, 'MAX_FRAME_COUNT', 8)
    _, arguments = detector_arguments if task == 'detector' else classifier_arguments
    target = arguments[arguments.index('--target') + 1]
    paths = [path for path in sorted(target.rglob('*.png')) if path.name != 'cut.png']
    encode_video(tmp_path / 'clip.mp4', list(map(Image.open, paths)))
    classes = ','.join(SPECIAL_CHARACTER_NAMES)
    arguments = ['clip.mp4' if each == target else each for each in arguments]
    arguments[2:2] = ['--classes', classes, '--work-dir', 'run']
    run_cli(*arguments)
    assert Results.read(tmp_path / 'run').protocol['target']['images'] == 8
    shutil.rmtree('run/frames')
    run_cli(*arguments, '--resume')  # refuses other images
    encode_video(tmp_path / 'clip.mp4', list(map(Image.open, paths[:5])))
    with pytest.raises(SystemExit, match='other data'):
        run_cli(*arguments, '--resume')


def test_the_manuals_predict_commands_run_as_written(detector_run, dapl_run, scenes, tmp_path):
    (tmp_path / 'runs').mkdir()
    (tmp_path / 'runs/fog').symlink_to(detector_run)
    (tmp_path / 'runs/sketches').symlink_to(dapl_run)
    for name in ('new_images', 'sketches'):
        (tmp_path / name).mkdir()
        scenes[0].save(f'{name}/a.png')
    encode_video(tmp_path / 'drive.mp4', scenes[:2])
    for _, *words in extract_commands(ROOT / 'docs/prediction.md'):
        if words[0] == 'predict':
            run_cli(*words)
    names = ('boxes.json', 'drawn/a.jpg', 'drawn/drive.mp4', 'yolo_dataset/data.yaml', 'labels.csv')
    assert all((tmp_path / name).is_file() for name in names)
