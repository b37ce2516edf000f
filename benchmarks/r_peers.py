"""Adapters that run R's samplers through `Rscript`. Each is optional.

A repeat fit's time excludes loading R and the data. A first use is the time of the whole process.
"""

import os
import re
import shutil
import signal
import subprocess
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.spec import CHAIN_COUNT, DRAW_COUNT, Implementation, RunOutput, RunRequest

_TIMEOUT_SECONDS, _MAX_SETUP_SECONDS = 120, 20  # the setup is loading and the warm-up

# `fit(frame, draws)` returns an array (draw, chain, parameter). The first call loads the package's lazy code.
_SCRIPT = """
suppressMessages(library({package}))
frame <- read.csv("data.csv")
model <- reformulate(grep("^w_", names(frame), value = TRUE), "y")
seed <- {seed}
cores <- min({chains}, parallel::detectCores())
fit <- function(frame, draws) {{ {body} }}
if ({has_warm_up}) invisible(suppressWarnings(fit(head(frame, 300), 20)))
seconds <- system.time(values <- suppressWarnings(fit(frame, {draws})))[["elapsed"]]
writeBin(c(seconds, values), "result.bin")
writeLines(as.character(dimnames(values)[[3]]), "names.txt")
"""
_RSTANARM_BODY = """
fitted <- {function}({formula}, data = frame, {arguments}, chains = {chains}, cores = cores, seed = seed, refresh = 0,
                     warmup = min(draws, 500), iter = min(draws, 500) + draws)
as.array(fitted)
"""
_RSTANARM_TERM_BODY = """
as.array({call}, data = frame, chains = {chains}, cores = cores, seed = seed, refresh = 0,
         warmup = min(draws, 500), iter = min(draws, 500) + draws))
"""
_RSTANARM_APPROXIMATION_BODY = """
fitted <- stan_glm(model, data = frame, {arguments}, QR = TRUE, seed = seed, refresh = 0,
                   {count_option} = {chains} * draws)
values <- as.matrix(fitted)
array(values, c(draws, {chains}, ncol(values)), list(NULL, NULL, colnames(values)))
"""
# The names that rstanarm gives to each variable of a model with one factor or one smooth.
_RSTANARM_PATTERNS = {
    "intercept": r"\(Intercept\)$",
    "w": r"w_\d+$|s\(w_0\)\.25$",
    "noise_sd": "sigma$",
    "g_sd": r"Sigma\[g:(.+),\1\]",
    "g_corr": r"Sigma\[g:(.+),(?!\1)",
    "g_effects": r"b\[",
    "s(w_0)_sd": "smooth_sd",
    "s(w_0)_weights": r"s\(w_0\)\.",
}
_MCMCPACK_BODY = """
run_chain <- function(chain) as.matrix({function}({formula}, data = frame, burnin = 500, mcmc = draws * {thinning},
                                                  thin = {thinning}, seed = 10 * seed + chain {arguments}))
values <- aperm(simplify2array(parallel::mclapply(1:{chains}, run_chain, mc.cores = cores)), c(1, 3, 2))
if ("sigma2" %in% dimnames(values)[[3]]) values[, , "sigma2"] <- sqrt(values[, , "sigma2"])
values
"""


@cache
def query_r_package_version(package: str) -> str | None:
    """Return the installed version of `package`, or `None` if it or R is missing."""
    if not shutil.which("Rscript"):
        return None
    result = subprocess.run(["Rscript", "-e", f'cat(format(packageVersion("{package}")))'], capture_output=True)
    return None if result.returncode else result.stdout.decode()


def build_rstanarm_peers(
    arguments: str, function: str = "stan_glm", formula: str = "model", *, has_qr: bool = True
) -> tuple[Implementation, ...]:
    """Return rstanarm with its default priors, both without and, if `has_qr`, with its QR reparameterisation."""
    settings = {"rstanarm": arguments} | ({"rstanarm, QR": f"{arguments}, QR = TRUE"} if has_qr else {})
    format_body = partial(_RSTANARM_BODY.format, function=function, formula=formula, chains=CHAIN_COUNT)
    return tuple(_build_peer(name, "rstanarm", format_body(arguments=text)) for name, text in settings.items())


def build_rstanarm_term_peer(call: str) -> Implementation:
    """`call` starts a call of rstanarm. Its variances and covariances stand for sds and correlations in the ESS."""
    return _build_peer("rstanarm", "rstanarm", _RSTANARM_TERM_BODY.format(call=call, chains=CHAIN_COUNT))


def build_rstanarm_approximation(kind: str, arguments: str) -> Implementation:
    """Return rstanarm's Laplace approximation or mean-field ADVI, for the `kind` "laplace" or "advi"."""
    algorithm, count_option = {"laplace": ("optimizing", "draws"), "advi": ("meanfield", "output_samples")}[kind]
    body = _RSTANARM_APPROXIMATION_BODY.format(
        arguments=f'{arguments}, algorithm = "{algorithm}"', count_option=count_option, chains=CHAIN_COUNT
    )
    return replace(_build_peer(f"rstanarm, {algorithm}", "rstanarm", body), kind=kind)


def time_r_call(package: str, call: str, frame: Any) -> float:
    """Return the median seconds of three evaluations of `call`, in which the table is `frame`."""
    script = (
        f'suppressMessages(library({package})); frame <- read.csv("data.csv"); '
        f'cat(median(replicate(3, system.time({call})[["elapsed"]])))'
    )
    with TemporaryDirectory() as directory:
        frame.to_csv(Path(directory) / "data.csv", index=False)
        return float(subprocess.run(["Rscript", "-e", script], cwd=directory, check=True, capture_output=True).stdout)


def build_mcmcpack_peer(
    function: str, thinning: int = 1, arguments: str = "", formula: str = "model"
) -> Implementation:
    """Return an MCMCpack sampler under flat priors. A random walk needs `thinning` to reach a usable ESS."""
    settings = {"function": function, "formula": formula, "thinning": thinning, "chains": CHAIN_COUNT}
    return _build_peer(
        "MCMCpack", "MCMCpack", _MCMCPACK_BODY.format(arguments=arguments and f", {arguments}", **settings)
    )


def _build_peer(name: str, package: str, body: str) -> Implementation:
    return Implementation(name, partial(_run_script, package, body), r_package=package)


def _run_with_timeout(command: list[str], directory: str) -> bool:
    """Return whether `command` finished. If it did not, kill it and the chains that it forked."""
    with subprocess.Popen(command, cwd=directory, process_group=0) as process:
        try:
            if process.wait(_TIMEOUT_SECONDS):
                raise subprocess.CalledProcessError(process.returncode, command)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return False
    return True


def _run_script(package: str, body: str, request: RunRequest) -> RunOutput:
    """The data are X and y, and then any of n, g and h.

    With g, the parameters are found by name. Otherwise they are in the order of the problem's `variables`.
    """
    if request.accuracy_check is None:  # each run is a new process, with its own warm-up
        return RunOutput({})
    start_time, (X, *vectors) = perf_counter(), request.data
    header = ",".join([*(f"w_{j}" for j in range(X.shape[1])), *"yngh"[: len(vectors)]])
    draw_count = min(request.draw_count, DRAW_COUNT)
    settings = {"seed": request.seed, "draws": draw_count, "has_warm_up": str(not request.is_first_use).upper()}
    script = _SCRIPT.format(package=package, body=body, chains=CHAIN_COUNT, **settings)
    with TemporaryDirectory() as directory:
        np.savetxt(
            Path(directory) / "data.csv", np.column_stack([X, *vectors]), "%.17g", ",", header=header, comments=""
        )
        (Path(directory) / "fit.R").write_text(script)
        process_start_time = perf_counter()
        if not _run_with_timeout(["Rscript", "fit.R"], directory):
            return RunOutput(
                {}, lower_bound_seconds=_TIMEOUT_SECONDS - _MAX_SETUP_SECONDS, note="stopped at the timeout"
            )
        process_seconds = perf_counter() - process_start_time
        seconds, *values = np.fromfile(Path(directory) / "result.bin")
        seconds = process_seconds if request.is_first_use else seconds
        names = (Path(directory) / "names.txt").read_text().splitlines()
    columns = np.reshape(values, (-1, CHAIN_COUNT, draw_count)).transpose(1, 2, 0)
    variables = request.problem.variables
    if len(vectors) > 2:
        draws = {v: columns[..., [bool(re.match(_RSTANARM_PATTERNS[v], name)) for name in names]] for v in variables}
    else:
        sizes = [X.shape[1] if name == "w" else 1 for name in variables]  # the last variable takes the rest
        draws = dict(zip(variables, np.split(columns, np.cumsum(sizes)[:-1], axis=2), strict=True))
    return RunOutput(draws, seconds, 0.5, excluded_seconds=perf_counter() - start_time - seconds)
