import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litebd.errors import LiteBDError
from litebd.suspect.labels import read_labels

NAMES = ["zebra", "猫", 'a "b", c', "no", "ant; red"]
BY_NAME = sorted(enumerate(NAMES), key=lambda pair: pair[1])


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")

    def run(content, suffix=""):
        (path := folder / f"labels{suffix}").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path)

    return run


FORMS = {
    "lines": "\n".join(NAMES),
    "windows": " \r\n".join(NAMES) + "\r\n\r\n",
    "quoted": table(([name] for name in NAMES), quoting=csv.QUOTE_ALL),
    "one column.csv": table([name] for name in ["Class name", *NAMES]),
    "commented.csv": "sep=,\n# Exported today\n" + table([name] for name in ["name", *NAMES]),
    "no-break spaces": "\n".join(f"{index} {name}" for index, name in BY_NAME).replace(" ", "\xa0"),
    "one row.csv": table([NAMES]),
    "leading indices": "\n".join(f"{index} {name}" for index, name in BY_NAME),
    "numbered from 1": "\n".join(f"{index}. {name}" for index, name in enumerate(NAMES, 1)),
    "trailing indices": "\n".join(f"{name}: {index}" for index, name in BY_NAME),
    "sorted by name.csv": table(BY_NAME),
    "name first": table((pair[::-1] for pair in BY_NAME), delimiter="\t"),
    "excel.csv": "sep=;\r\n" + table([["Shop", 2026], [], ["ID", "Label", ""], *BY_NAME, ["", ""]], delimiter=";"),
    "pandas.csv": table([["", "label", "name", "count"], *([row, *pair, 9] for row, pair in enumerate(BY_NAME))]),
    "no index.csv": table([["name", "count"], *([name, 7] for name in NAMES)]),
    "list": json.dumps([f" {name}\t" for name in NAMES], indent=1),
    "object_type_names": json.dumps({"object_type_names": NAMES}),
    "index_to_name": json.dumps(dict(BY_NAME), ensure_ascii=False),
    "synsets": json.dumps({index: ["n01", name] for index, name in enumerate(NAMES)}),
    "class_to_idx": json.dumps({name: index for index, name in BY_NAME}),
    "config.json": json.dumps({"model_type": "vit", "id2label": dict(BY_NAME), "label2id": {"LABEL_0": 0}}),
    "pairs": json.dumps(BY_NAME),
    "records": json.dumps([{"id": index, "name": name} for index, name in BY_NAME]),
    "python": repr(dict(BY_NAME)),
    "data.yaml": "path: shop\nnames:\n" + "".join(f"  {index}: {name}\n" for index, name in BY_NAME),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_names(read, form):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert read(FORMS[form].encode(encoding), "".join(form.partition(".")[1:])) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "crane", "crane"],
        ["class 1", "class 0", "class 2"],
        ["Normal 0", "Level 1", "Level 2"],
        ["1 star", "2 stars", "3 stars"],
        ["30 km/h", "50 km/h"],
        ["0", "1", "10", "2"],
        ["0_cat", "1_dog"],
        ["tumour"],
        ["pen", "label", "box"],
        ['12" record', '7" single'],
    ],
)
def test_commas_and_numbers_that_are_part_of_names_stay(read, names):
    assert read("\n".join(names), ".txt") == names


def test_numbers_for_names_are_read_the_way_that_the_file_says(read):
    folders = sorted(map(str, range(12)))  # as ImageFolder sorts them
    class_to_idx = {name: index for index, name in enumerate(folders)}
    for ambiguous in (json.dumps(class_to_idx), table(class_to_idx.items())):
        with pytest.raises(LiteBDError, match="could be the"):
            read(ambiguous)
    assert read(json.dumps({"class_to_idx": class_to_idx})) == folders
    assert read(json.dumps(dict(enumerate(folders)))) == folders
    assert read(table([("name", "index"), *class_to_idx.items()])) == folders
    assert read(json.dumps({"1": 0, "10": 1, "2": 2})) == ["1", "10", "2"]


@given(
    st.lists(st.text('ab ,;"\té1', min_size=1).map(lambda text: f"x{text}x"), min_size=2, max_size=12).flatmap(
        lambda names: st.permutations(list(enumerate(names)))
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([[], [("index", "name")]]),
)
def test_any_table_that_a_spreadsheet_writes_is_read_by_its_indices(read, rows, delimiter, headings):
    assert read(table(headings + rows, delimiter=delimiter), ".csv") == [name for _, name in sorted(rows)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a\n\nb", "line 2"),
        (b'{"1": "a"}', "no class 0"),
        (b'{"0": "a", "0": "b"}', "twice"),
        (b'{"model_type": "vit"}', "no class names"),
        (b'{"0": ', "JSON"),
        (b"caf\xe9", "UTF-8"),
        (b"PK\3\4\0\0", "CSV UTF-8"),
        (b"", "empty"),
        (b'["a", " "]', "class 1 of .* empty"),
        (b"0,a\n1,b\n1,c", "no class 2"),
        (b"2,a\n1,b\n3,c", "no class 0"),
        (b"Nr,Name\n2,a\n1,b", "no class 0"),
        (b"#N/A,a\n1,b\n2,c", "no class 0"),
        (b"index,name\n0,\n1,", "line 2"),
        (b"0,a\n1,b\nTotal,2", "line 3"),
        (b"0,cat,chat\n1,dog,chien", "could be the name"),
        (b"index,name\n0,tench, Tinca\n1,dog", "line 2 .* more cells"),
        (b"id,label,name\n0,1,a\n1,0,b", "two columns"),
        ("\n".join(sorted(f"{index} {'x' * index}y" for index in range(12))).encode(), "folder names"),
    ],
)
def test_mistakes_are_named(read, data, message):
    with pytest.raises(LiteBDError, match=message):
        read(data)
