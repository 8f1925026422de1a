import pytest

from mmreclip import InputError
from mmreclip.apis.class_names import parse_class_names


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ('name', 'content'),
    [
        ('obj.names', 'car\nno\n'),
        ('CLASSES.TXT', '\ufeffcar \r\n\r\nno\r\n'),
        ('classes', 'car\rno'),
        ('a,b.list', 'car, no\n'),
        ('data.yaml', 'nc: 2\nnames: [car, no]\n'),
        ('data.YML', '\ufeffnames:\r\n  10: no\r\n  9: car\r\n'),
        ('classes.json', '["car", "no"]'),
    ],
)
def test_a_file_gives_its_names(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert parse_class_names(name) == ['car', 'no']


@pytest.mark.parametrize('value', ['obj.names', 'data/classes.yaml', './classes', '~/no-classes'])
def test_a_missing_file_is_not_one_class(value):
    with pytest.raises(InputError, match='does not exist'):
        parse_class_names(value)


@pytest.mark.parametrize('value', ['car', 'St. Bernard', 'tv/monitor', 'node.js,', 'a.b,c.d'])
def test_class_names_are_not_read_as_paths(tmp_path, value):
    (tmp_path / 'car').mkdir()
    assert parse_class_names(value) == value.strip(',').split(',')


@pytest.mark.parametrize(
    ('name', 'content', 'message'),
    [
        ('data.yaml', 'nc: 2', 'neither a list'),
        ('data.yaml', 'names: [', 'cannot be parsed'),
        ('classes.csv', 'id,name\n0,car\n', 'several columns'),
        ('obj.names', '\n', 'names no class'),
    ],
)
def test_a_file_without_a_list_of_names_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        parse_class_names(name)
