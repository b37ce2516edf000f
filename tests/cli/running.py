from typer.testing import CliRunner

from ppl_models.cli import app


def run(line, *more):
    arguments = [*line.split(), *map(str, more)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "80"})


def succeed(line, *more):
    result = run(line, *more)
    assert (result.exit_code, result.stderr) == (0, ""), result.stderr
    return result.stdout
