"""The run folder: its files, written and read back."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import TypeAdapter

from firma_net.errors import InputError
from firma_net.results.logs import escape_formula, unescape_formula
from firma_net.results.records import NodeRecord, RecordedValue, Round, Run
from firma_net.results.score_kinds import SCORE_KINDS
from firma_net.units import read_numbers

if TYPE_CHECKING:
    import pandas

FORMAT = 2
SUMMARY = "summary.json"
ClockKind = Literal["simulated", "real"]
_SCORE_PREFIXES = {"metrics": "", "pooled_metrics": "pooled_"}
_TABLES = {
    "rounds": ("history", Round),
    "clients": ("nodes", NodeRecord),
    "recorded": ("recorded", RecordedValue),
}


@dataclass(frozen=True)
class Results:
    """The runs of one scenario or sweep."""

    runs: tuple[Run, ...]
    folder: Path | None = None
    interrupted: bool = False
    clock: ClockKind = "simulated"

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds and `--json` prints."""
        partial = self.interrupted or any(run.stopped for run in self.runs)
        runs = [run.summary() for run in self.runs]
        return {
            "format": FORMAT,
            "partial": partial,
            "interrupted": self.interrupted,
            "clock": self.clock,
            "runs": runs,
        }

    def to_pandas(
        self, table: Literal["runs", "rounds", "clients", "recorded"] = "runs"
    ) -> "pandas.DataFrame":
        """A row for each run, round, node or recorded value, with a column for each varied key.

        A key with units also gets a column of numbers, such as `network.uplink [bit/s]`.
        """
        import pandas

        frame = pandas.DataFrame(list(self._rows(table)))
        for key in self._varied_keys() if len(frame) else ():
            numbers, dimension = read_numbers(frame[key].tolist()) or ([], None)
            if dimension:
                frame[f"{key} [{dimension.base}]"] = numbers
        return frame

    def _varied_keys(self) -> list[str]:
        return list(dict.fromkeys(key for run in self.runs for key in run.varied))

    def _rows(self, table: str) -> Iterator[dict[str, Any]]:
        if table not in ("runs", *_TABLES):
            raise InputError(f"there is no table '{table}'; valid: runs, {', '.join(_TABLES)}")
        for number, run in enumerate(self.runs):
            key = {"run": number, "label": run.label, "protocol": run.protocol, "seed": run.seed}
            if table == "runs":
                rows = [{k: v for k, v in _flat(run.summary()).items() if not isinstance(v, list | dict)}]
            else:
                rows = [_flat(asdict(record)) for record in getattr(run, _TABLES[table][0])]
            varied = {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in run.varied.items()}
            yield from (key | varied | row for row in rows)

    def write(self, folder: Path) -> None:
        """Write `summary.json`, `rounds.csv`, `clients.csv` and any `recorded.csv` into `folder`."""
        varied = self._varied_keys()
        found = {name for run in self.runs for each in run.history for name in each.metrics}
        found |= {
            name for run in self.runs for node in run.nodes for name in node.metrics | node.pooled_metrics
        }
        scores = [name for name in SCORE_KINDS if name in found]
        for table, (_, record) in _TABLES.items():
            if table == "recorded" and not any(run.recorded for run in self.runs):
                continue
            blank = {
                f.name: dict.fromkeys(scores) if f.name in _SCORE_PREFIXES else None for f in fields(record)
            }
            columns = ["run", "label", "protocol", "seed", *varied, *_flat(blank)]
            with (folder / f"{table}.csv").open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, list(dict.fromkeys(columns)), lineterminator="\n")
                writer.writeheader()
                for row in self._rows(table):
                    writer.writerow(
                        {k: escape_formula(v) if isinstance(v, str) else v for k, v in row.items()}
                    )
        (folder / SUMMARY).write_text(json.dumps(self.summary(), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read a stored run or sweep."""
        folder = Path(folder)
        if folder.is_dir() and not (folder / SUMMARY).exists():
            raise InputError(
                f"{folder} is not a run folder, or not yet: it has no {SUMMARY}. "
                "If the command that wrote it was cut short, run that again"
            )
        try:
            summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8-sig"))
            if summary["format"] not in range(1, FORMAT + 1):
                raise InputError(
                    f"{folder} has format {summary['format']}; this firma-net reads formats up to {FORMAT}"
                )
            any_recorded = any(entry.get("recorded") for entry in summary["runs"])
            tables = {
                part: _read_table(folder / f"{table}.csv")
                if table != "recorded" or any_recorded
                else defaultdict(list)
                for table, (part, _) in _TABLES.items()
            }
            entries = [
                entry | {part: list(map(_nested, rows[number])) for part, rows in tables.items()}
                for number, entry in enumerate(summary["runs"])
            ]
            if summary["format"] == 1:
                entries = list(map(_from_format_1, entries))
            runs = TypeAdapter(tuple[Run, ...]).validate_python(entries)
            if any(not r.nodes or len(r.history) != e["rounds"] for r, e in zip(runs, entries, strict=True)):
                raise ValueError("its tables lack rows that summary.json counts")
            return cls(runs, folder, summary["interrupted"], summary["clock"])
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{folder} is not a run folder as firma-net wrote it: {cause}") from None


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """With a column for each score. Accuracy always has one."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if key in _SCORE_PREFIXES:
            flat |= {
                _SCORE_PREFIXES[key] + name: score for name, score in ({"accuracy": None} | value).items()
            }
        else:
            flat[key] = value
    return flat


def _nested(row: dict[str, Any]) -> dict[str, Any]:
    return row | {
        key: {name: row[prefix + name] for name in SCORE_KINDS if row.get(prefix + name) is not None}
        for key, prefix in _SCORE_PREFIXES.items()
    }


def _from_format_1(entry: dict[str, Any]) -> dict[str, Any]:
    """Format 1 scored every client in every round, and did not say whether a run had been trained."""
    clients = sum(node["accuracy"] is not None for node in entry["nodes"])
    history = [row | {"clients_scored": clients if row["accuracy"] else 0} for row in entry["history"]]
    return entry | {"history": history, "trained": clients > 0, "target": entry["target_accuracy"]}


def _read_table(path: Path) -> Mapping[int, Sequence[dict[str, Any]]]:
    rows = defaultdict(list)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            rows[int(row["run"])].append(
                {k: unescape_formula(v) if v or k == "phase" else None for k, v in row.items()}
            )
    return rows
