"""Synthetic scenes in the directory layouts of Cityscapes, Foggy Cityscapes and KITTI."""

import numpy as np
from PIL import Image

from mmreclip.demo.scenes import HEIGHT, WIDTH, draw_scene

LABEL_IDS = dict(person=24, car=26, bus=28)
CROWD = (0, 0, 30, 10)


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_fog(image, root, split, city, scene, levels=('0.005', '0.01', '0.02')):
    for level in levels:
        foggy = Image.blend(image, Image.new('RGB', image.size, (205,) * 3), 20 * float(level))
        name = f'{scene}_leftImg8bit_foggy_beta_{level}.png'
        save_image(foggy, root / 'leftImg8bit_foggy' / split / city / name)


def write_layouts(root):
    rng = np.random.default_rng(0)
    for split, city in (('train', 'ulm'), ('val', 'lindau')):
        for scene_index in (1, 0, 2):
            scene = f'{city}_{scene_index:06d}_000019'
            image, boxes = draw_scene(rng, foggy=False)
            ids = np.full((HEIGHT, WIDTH), 7, np.uint16)  # road
            ids[CROWD[1] : CROWD[3], CROWD[0] : CROWD[2]] = LABEL_IDS['car']
            ids[:5, 50:60] = 29000  # a caravan, which the benchmark excludes
            for index, (name, corners, _) in enumerate(boxes):
                x1, y1, x2, y2 = map(round, corners)
                ids[y1:y2, x1:x2] = 1000 * LABEL_IDS[name] + index
            directory = root / 'cityscapes'
            save_image(
                Image.fromarray(ids),
                directory / f'gtFine/{split}/{city}/{scene}_gtFine_instanceIds.png',
            )
            save_image(image, directory / f'leftImg8bit/{split}/{city}/{scene}_leftImg8bit.png')
            write_fog(image, directory, split, city, scene)
    (root / 'kitti/training/label_2').mkdir(parents=True)
    for scene_index in range(3):
        image, _ = draw_scene(rng, foggy=False)
        save_image(image, root / f'kitti/training/image_2/{scene_index:06d}.png')
        rows = [('Car', '10 40 50 70'), ('Van', '60 40 90 70'), ('DontCare', '100 30 120 40')]
        text = ''.join(f'{name} 0 0 0 {box} 1 1 1 1 1 1 0\n' for name, box in rows)
        (root / f'kitti/training/label_2/{scene_index:06d}.txt').write_text(text)
