import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from firma_net.data.load import client_names, load_shards
from firma_net.data.settings import DataSettings
from firma_net.errors import InputError

CLEAN = "site,weight,income,colour,kind\n" + "".join(
    f"{['north', 'south'][i % 2]},{'NA' if i % 7 == 3 else 60.5 + i},{1000 + 125 * i},"
    f"{['red', 'green', 'blue'][i % 3]},{['cat', 'dog'][i // 15]}\n"
    for i in range(30)
)
FRAME = pd.read_csv(io.StringIO(CLEAN))


@pytest.fixture
def load(tmp_path):
    def load(table, **options):
        path = tmp_path / ("t.parquet" if isinstance(table, pd.DataFrame) else "t.csv")
        if isinstance(table, pd.DataFrame):
            table.to_parquet(path)
        else:
            path.write_bytes(table.encode() if isinstance(table, str) else table)
        settings = DataSettings(**{"source": path, "label": "kind", "client_column": "site"} | options)
        return load_shards(settings, 2, seed=0)

    return load


def content(shards):
    splits = [(s.x.tolist(), s.y.tolist(), [r.tolist() for r in s.rows]) for s in (shards.train, shards.test)]
    return shards.names, shards.classes, shards.sample_shape, splits


def csv(**columns):
    return FRAME.assign(**columns).to_csv(index=False)


GROUPED = FRAME.income.map("{:,}".format)
RESAVED = {
    "excel": "\ufeffsep=;\r\n" + FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "german": FRAME.assign(income=GROUPED.str.replace(",", ".")).to_csv(index=False, sep=";", decimal=","),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "title": 'kind,,\n\n "Pets, by\nsite"\n' + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n,,,,,,\n"),
    "trailing commas": CLEAN.replace("t\n", "t,\n"),
    "case": CLEAN.replace("kind", "Kind").replace("dog", "DOG", 1).replace("red", "Red.", 2),
    "wrapped header": CLEAN.replace("income", '"income\n(net)"'),
    "header twice": CLEAN.replace("dog\n", "dog\n" + CLEAN.splitlines(True)[0], 1),
    "question marks": CLEAN.replace("NA", "?"),
    "thousands": csv(income=GROUPED),
    "money": csv(income="$" + GROUPED + ".00"),
    "index": FRAME.to_csv(),
    "reordered": FRAME.iloc[:, ::-1].to_csv(index=False, quoting=1),
    "parquet": FRAME,
    "typed parquet": FRAME.astype({"weight": "float32", "income": "Int32", "colour": "category"}).set_index(
        "site"
    ),
}


@pytest.mark.parametrize("table", RESAVED.values(), ids=RESAVED)
def test_a_resaved_table_gives_identical_shards(load, table):
    assert content(load(table)) == content(load(CLEAN))


def test_features_are_one_hot_standardised_and_flagged(load):
    shards = load(CLEAN)
    assert (shards.names, shards.classes) == (("north", "south"), ("cat", "dog"))
    assert [len(rows) for rows in shards.test.rows] == [3, 3]
    blue, green, red, income, weight, no_weight = shards.train.x.T
    assert shards.train.x.dtype == np.float32
    assert (blue + green + red == 1).all()
    assert (income.mean(), income.std()) == pytest.approx((0, 1), abs=1e-6)
    assert weight[no_weight == 1] == pytest.approx(np.median(weight[no_weight == 0]))


def test_test_rows_do_not_reach_the_training_features(load):
    shards = load(CLEAN)
    incomes = np.concatenate([shards.test.x[:, 3], shards.train.x[:, 3]])
    held_out = FRAME.index.isin(incomes.argsort().argsort()[:6])  # income rises with the row
    changed = load(csv(income=FRAME.income.mask(held_out, 10**6), colour=FRAME.colour.mask(held_out, "pink")))
    assert np.array_equal(changed.train.x, shards.train.x)
    assert not changed.test.x[:, :3].any()


AMBIGUOUS = FRAME.assign(weight=1, income=GROUPED).to_csv(index=False, sep=";")


@pytest.mark.parametrize(
    ("table", "message", "remedy"),
    [
        (
            CLEAN.replace("61.5", "6l.5"),
            "row 3, column 'weight': '6l.5' is no plain number",
            {"missing": "6L.5"},
        ),
        (CLEAN.replace("61.5", '"61,5"'), "'61,5' has another decimal mark", {"ignore": "weight"}),
        (csv(income=GROUPED + " kg"), "is no plain number", {"categorical": "income"}),
        (AMBIGUOUS, "'1,000' could have decimals or thousands", {"decimal": "."}),
        (csv(name=[f"pet {chr(200 + i)}" for i in range(30)]), "30 distinct texts", {"ignore": "name"}),
        (csv(row=range(30)), "only numbers the rows", {"ignore": "row"}),
        (csv(pet_id=np.arange(30) ** 2), "only numbers the rows", {"ignore": "Pet ID"}),
        (csv(born=["01/02/2020", "03/04/2021"] * 15), "is a date", {"categorical": "born"}),
        (FRAME.assign(born=pd.Timestamp(0)), "is a date", {"ignore": "born"}),
        (csv(gene=["AA", "Aa", "aa"] * 10), "may differ from 'AA'", {"categorical": "gene"}),
        (csv(kind=[0.5, 1.5] * 15), "looks like a measurement", {"categorical": "kind"}),
        (csv(kind=[0, 1] * 14 + [0, "l"]), "'l' stands among labels", {"categorical": "kind"}),
        (CLEAN.replace("north", "NA"), "no site in row 2, 4", {"categorical": "site"}),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_ambiguous_is_refused_until_it_is_settled(load, table, message, remedy):
    with pytest.raises(InputError, match=re.escape(message)):
        load(table)
    assert len(load(table, **remedy).train.y) == 24


def test_a_stated_mark_and_stated_gaps_give_the_clean_result(load):
    assert content(load(AMBIGUOUS, decimal=".")) == content(load(csv(weight=1)))
    assert content(load(CLEAN.replace("NA", "-999.0"), missing=-999)) == content(load(CLEAN))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "it is empty"),
        (CLEAN.splitlines()[0], "no rows below the header"),
        (CLEAN.replace("red", "röd").encode("cp1252"), "save it as 'CSV UTF-8'"),
        (CLEAN.replace("kind", "kinds"), "no column 'kind'; did you mean 'kinds'"),
        (CLEAN.replace("income", "Weight"), "two columns are called 'Weight'"),
        (CLEAN.replace("income", ""), "column 3 has values but no name"),
        (CLEAN.replace("61.5", "61,5"), "has 6 cells and the header 5"),
        (CLEAN.replace("61.5,", ""), "has 4 cells and the header 5"),
        (CLEAN.replace("dog", '"dog', 1), "a quote may have been left open"),
        (CLEAN.replace("61.5", "6\x001.5"), "row 3 holds a zero byte"),
        (CLEAN + "Total,1,2,,\n", "row 32 ('Total') looks like a note or a total"),
        ("Pets\n" + CLEAN.replace("cat", "", 1), "no label in row 3;"),
        (csv(kind=range(30)), "looks like a measurement: 30 values"),
        (csv(kind=[f"pet {i}" for i in range(30)]), "30 distinct labels"),
        (CLEAN.replace("north", "Server"), "may not be called 'Server'"),
        (CLEAN.replace("north", "\x1b[31m"), "control character"),
        (FRAME.assign(tags=[[1]] * 30), "column 'tags' holds list"),
        (FRAME[["site", "kind"]], "no column to learn from"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_faulty_table_is_refused_with_the_cause(load, table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(table)


def test_the_example_has_four_clinics():
    path = Path(__file__).parents[2] / "scenarios" / "data" / "clinics.csv"
    settings = DataSettings(source=path, label="risk", client_column="clinic", ignore="patient")
    assert client_names(settings) == ("harbour", "hillside", "market", "riverside")
    assert [len(rows) for rows in load_shards(settings, 4, 0).train.rows] == [176, 128, 96, 80]


def test_real_tables(shared):
    tables = shared / "data" / "tables"
    heart = DataSettings(source=tables / "heart-disease-4sites.csv", label="num", client_column="site")
    shards = load_shards(heart, 4, 0)
    sizes = [len(train) + len(test) for train, test in zip(shards.train.rows, shards.test.rows, strict=True)]
    assert (sizes, shards.classes) == ([303, 294, 123, 200], tuple("01234"))
    penguins = load_shards(DataSettings(source=tables / "penguins.csv", label="species"), 3, 0)
    centres = np.stack([penguins.train.x[penguins.train.y == label].mean(axis=0) for label in range(3)])
    nearest = ((penguins.test.x[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    assert (nearest == penguins.test.y).mean() > 0.9
