"""Store a workload's results as JSON, rounded and with one line per row and run, for small files and clean diffs."""

import json
from pathlib import Path
from typing import Any

from benchmarks.spec import Record
from benchmarks.workloads import list_workloads


def write_record(directory: Path, record: Record) -> None:
    from ppl_models.utils.atomic_write import write_text_atomically

    record = _compact_json_value(record)
    rows = ",\n".join(json.dumps(row) for row in record.pop("rows"))
    runs = ",\n".join(f"{json.dumps(key)}: {json.dumps(run)}" for key, run in record.pop("runs").items())
    text = f'{json.dumps(record)[:-1]},\n"rows": [\n{rows}\n],\n"runs": {{\n{runs}\n}}}}\n'
    write_text_atomically(directory / f"{record['workload']}.json", text)


def read_records(directory: Path) -> dict[str, Record]:
    paths = {name: directory / f"{name}.json" for name in list_workloads()}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def _compact_json_value(value: Any) -> Any:
    match value:
        case float():
            return float(f"{value:.4g}")
        case list():
            return [_compact_json_value(entry) for entry in value]
        case dict():
            return {key: _compact_json_value(entry) for key, entry in value.items() if entry not in (None, "")}
    return value
