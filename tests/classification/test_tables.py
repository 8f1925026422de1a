"""The label column of a table is identified by a rule or a flag, never guessed."""

import json

import pytest
from PIL import Image

from mmreclip import InputError
from mmreclip.classification import BareImages, ClassifiedImages
from mmreclip.classification.datasets import image_table
from mmreclip.classification.datasets.lists import read_list, read_samples

EXPECTED = [('a.jpg', 'mug'), ('b.jpg', 'pen')]


def write_table(directory, text, name='labels.csv'):
    path = directory / name
    path.write_text(text, newline='')
    return path


@pytest.mark.parametrize(
    'text',
    [
        'filename, mug, pen\na.jpg, 1, 0\nb.jpg, 0, 1\n',
        ',image,width,label_mug,label_pen\n0,a.jpg,9,True,False\n1,b.jpg,8,False,True\n',
        'image,mug,pen,lamp\na.jpg,1.0,0.0,0.0\nb.jpg,,1.0,\n',
        'image,mug,pen,Remarks\na.jpg,1.00E+00,0,chipped\nb.jpg,0,1,\n',
        'image,label,class_name\na.jpg,7,mug\nb.jpg,3,pen\n',
        'Filename;Width;Class ID;Category\na.jpg;100;7;mug\nb.jpg;101;3;pen\n',
        'mask,image,label\nx.png,a.jpg,mug\ny.png,b.jpg,pen\n',
        'Export, January\n\nimage,label,class\na.jpg,mug,\nimage,label,class\nb.jpg,pen,\n',
        'sep=|\r# image|label\ra.jpg|mug\r# checked\rb.jpg|pen',
        'image,notes,label\na.jpg,"two\nlines",mug\nb.jpg,,pen\n./b.jpg,,Pen\n',
        'path width label\na.jpg 100 mug\nb.jpg 101 pen\n',
        'a.jpg,,mug,\nb.jpg,,pen,\n',
    ],
)
def test_known_headers_and_one_hot_columns_give_the_labels(tmp_path, text):
    assert read_list(write_table(tmp_path, text)) == EXPECTED


@pytest.mark.parametrize(
    ('text', 'column'),
    [
        ('image,width,object\na.jpg,100,mug\nb.jpg,101,pen\n', 'Object'),
        ('image,object\na.jpg,mug\nb.jpg,pen\n', 'object'),
        ('image,object,is_new,is_old\na.jpg,mug,1,0\nb.jpg,pen,0,1\n', 'object'),
        ('image,category,label\na.jpg,office,mug\nb.jpg,office,pen\n', 'label'),
        ('image,label,score,truth\na.jpg,pen,0.5,mug\nb.jpg,mug,0.5,pen\n', 'truth'),
        ('a.jpg,100,mug\nb.jpg,101,pen\n', '3'),
        ('a.jpg 0 mug\nb.jpg 1 pen\n', 3),
        ('a.jpg mug 0.9\nb.jpg pen 0.8\n', '2'),
    ],
)
def test_any_other_table_is_refused_until_the_column_is_named(tmp_path, text, column):
    path = write_table(tmp_path, text)
    with pytest.raises(InputError, match=rf'(?i)columns are .*{column}.*--label-column'):
        read_list(path)
    assert read_list(path, column) == EXPECTED
    assert BareImages(str(path)).samples == [('a.jpg', None), ('b.jpg', None)]
    with pytest.raises(InputError, match='columns are'):
        read_list(path, 'color')


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('image,mug,pen\na.jpg,1,0\nb.jpg,1,1\n', 'line 3.*several classes'),
        ('image,label\na.jpg,mug\nb.jpg,pen, red\n', 'line 3: 3 cells'),
        ('image,label\na,mug\nb.jpg,pen\n', 'line 2: no image'),
        ('image,label\na.jpg,"mug\nb.jpg,pen\n', 'quote is not closed'),
        ('image,label\na.jpg,mug\n./a.jpg,pen\n', 'line 3.*two classes'),
        ('image,label,split\na.jpg,mug,train\nb.jpg,pen,val\nc.jpg,pen,\n', 'line 4.*not a split'),
        ('image,label,split\na.jpg,mug,train\nb.jpg,pen,holdout\n', 'line 3.*not a split'),
        ('image,mug,pen\na.jpg,1,0\nb.jpg,?,1\n', 'line 3.*not a one-hot'),
        ('image,label,class\na.jpg,0,mug\nb.jpg,1,pen\nc.jpg,0,pen\n', 'line 4.*one to one'),
        ('image,label\na.jpg,mug\0\n', 'line 2.*control character'),
        ('a,mug\nb,pen\n', 'need a header'),
    ],
)
def test_an_invalid_row_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_samples(write_table(tmp_path, text), 'train')


def test_labels_with_spaces_stay_whole_in_a_list(tmp_path):
    path = write_table(tmp_path, 'my a.jpg grade 1\nb.jpg grade 2\n')
    assert read_list(path) == [('my a.jpg', 'grade 1'), ('b.jpg', 'grade 2')]


def test_json_lines_give_one_label_per_image(tmp_path):
    records = [
        dict(file_name='a.jpg', size=[4, 4], label='mug'),
        dict(label=['pen'], file_name='b.jpg'),
    ]
    path = write_table(tmp_path, '\r\n\r\n'.join(map(json.dumps, records)), 'metadata.jsonl')
    assert read_list(path) == EXPECTED
    with pytest.raises(InputError, match='line 1: the label is not one value'):
        read_list(path, 'size')


def test_ids_without_extension_match_files_and_empty_labels_are_named(tmp_path):
    (tmp_path / 'train').mkdir()
    for name in ('1.v2.jpg', '2.PNG', '3.jpg'):
        Image.new('RGB', (4, 4)).save(tmp_path / 'train' / name)
    dataset = ClassifiedImages(str(write_table(tmp_path, 'id;label\n1.v2;mug\n2;pen\n3;NA\n')))
    images, labels = dataset.select_labeled_images(['pen', 'mug'])
    assert images.names == [str(tmp_path / 'train' / name) for name in ('1.v2.jpg', '2.PNG')]
    assert labels.tolist() == [1, 0]
    assert dataset.build_summary(images)['skipped'] == {'images without a label left out': ['3']}


@pytest.mark.parametrize(
    ('text', 'note'),
    [
        ('image,label,score\na.jpg,mug,0.4\n', 'Every row counts as a true label'),
        ('Filename;Width;ClassId\na.jpg;100;0\n', 'are numbers'),
    ],
)
def test_predictions_and_class_numbers_are_noted(tmp_path, text, note):
    (sentence,) = read_samples(write_table(tmp_path, text)).notes
    assert note in sentence


def test_a_table_is_parsed_again_only_if_its_content_changes(tmp_path):
    path = write_table(tmp_path, 'a.jpg,mug\n')
    assert image_table.read_table(path) is image_table.read_table(path)
    assert read_list(write_table(tmp_path, 'a.jpg,pen\n')) == [('a.jpg', 'pen')]
