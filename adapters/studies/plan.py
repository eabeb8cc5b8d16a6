"""All that a recipe asks for. Whatever it says must bear on some run, or it is refused."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from adapters.errors import AdaptersError
from adapters.methods import parts_refused
from adapters.parts import SWITCHED
from adapters.results.metrics import find_metric
from adapters.results.spec import Role, RunSpec
from adapters.studies.jobs import Job, Maker, Overrides, digest, key_of
from adapters.studies.recipe import Recipe, Table, Tune, grid, listed, subtable
from adapters.studies.space import trials
from adapters.studies.tuning import Search, plan_search

MAX_RUNS = 100_000
_TOO_MANY = f"The recipe has more than {MAX_RUNS:,} runs. Split it, or shorten its lists."

Task = Job | Search


class Cell(NamedTuple):
    """One point of the recipe's grid."""

    seed: int
    benchmark: Table
    run: Table
    entry: int  # which [[methods]] table it comes from


def expand(path: Path, benchmarks: Path, overrides: Overrides) -> list[Task]:
    """The recipe's runs, those of one benchmark together, and its searches."""
    recipe, maker = Recipe.read(path), Maker(path.resolve().parent, benchmarks, overrides)
    cells = cells_of(recipe, maker)
    tasks: dict[str, Task] = {}
    count = 0
    for task in _tuned(recipe, recipe.tune, cells, maker) if recipe.tune else (_job(cell, maker) for cell in cells):
        first = tasks.setdefault(task.name, task)
        if (isinstance(task, Search) or isinstance(first, Search)) and first != task:
            raise AdaptersError(f"{Path(task.name).name} is listed twice with different axes. List it once.")
        if (count := count + (len(task.trials) if isinstance(task, Search) else 1)) > MAX_RUNS:
            raise AdaptersError(_TOO_MANY)
    return list(tasks.values())


def cells_of(recipe: Recipe, maker: Maker) -> list[Cell]:
    cells = list(itertools.islice(_cells(recipe, maker), MAX_RUNS + 1))
    if len(cells) > MAX_RUNS:
        raise AdaptersError(_TOO_MANY)
    _check_all_is_used(recipe, cells, maker)
    return cells


def _cells(recipe: Recipe, maker: Maker) -> Iterator[Cell]:
    overrides = maker.overrides
    for seed, benchmarks in itertools.product(recipe.seeds[:1] if overrides.smoke else recipe.seeds, recipe.benchmarks):
        settings, shared = subtable(benchmarks, "run")
        for benchmark, (entry, methods) in itertools.product(grid(settings), enumerate(recipe.methods)):
            for asked in grid({"seed": seed} | recipe.run | shared | subtable(methods, "tune")[0] | overrides.run):
                if run := maker.effective(asked):
                    yield Cell(seed, benchmark, run, entry)


def _job(cell: Cell, maker: Maker) -> Job:
    return maker.job(maker.stage(cell.benchmark, cell.seed), cell.run)


def _check_all_is_used(recipe: Recipe, cells: list[Cell], maker: Maker) -> None:
    overrides = maker.overrides
    for entry, methods in enumerate(recipe.methods):
        words, axes = subtable(methods, "tune")
        if axes and not recipe.tune:
            raise AdaptersError("A method's tune = {…} needs a [tune] table in the recipe, even an empty one.")
        runs = [cell.run for cell in cells if cell.entry == entry]
        for method in listed((recipe.run | words | overrides.run).get("method")):
            if not any(method in (None, run["method"]) for run in runs):
                kind = maker.method({"method": method})
                keys = " or ".join(f"{key_of(part)} = true" for part in parts_refused(kind))
                raise AdaptersError(
                    f"{method} {kind.why_not_adjusted}, so with {keys} it has no runs. List it without."
                )
        _check_used(words, runs, "in [[methods]]")
    everything = [cell.run for cell in cells]
    for table in (recipe.run, *(subtable(benchmark, "run")[1] for benchmark in recipe.benchmarks)):
        _check_used(table, everything, "in the recipe")
    _check_used(overrides.run, everything, "in --set")
    # One command line may serve several recipes, so these are not refused.
    datasets, models = _datasets(recipe, maker), [run.get("model") for run in everything]
    for flag, given, known in (("--source", overrides.sources, datasets), ("--weights", overrides.weights, models)):
        for name in given:
            if name not in known:
                print(f"Warning: {flag} {name}=… is not used, as the recipe does not name {name}.", file=sys.stderr)


def _datasets(recipe: Recipe, maker: Maker) -> list[str]:
    """As the recipe writes them, and by their plain names."""
    entries = [entry for table in recipe.benchmarks if "dataset" in table for entry in grid(subtable(table, "run")[0])]
    return [name for entry in entries for name in (entry["dataset"], maker.settings(entry, 0).definition.name)]


def _check_used(table: Table, runs: list[Table], where: str) -> None:
    for key in table:
        if key != "logit_adjustment" and not any(key in run for run in runs):
            for part in SWITCHED:
                if key in part.Options.model_fields:
                    raise AdaptersError(
                        f"{key} {where} is a setting of {str(part.switch).replace('_', ' ')}. "
                        f"Add {key_of(part)} = true, or leave it out."
                    )
            raise AdaptersError(f"{key} {where} is an option of none of the methods it is given for. Leave it out.")


def _tuned(recipe: Recipe, tune: Tune, cells: list[Cell], maker: Maker) -> Iterator[Task]:
    """A search for each method in each setting, which all its seeds share. A method with no axes just runs."""
    metric = find_metric(maker.plugin(tune.metric))
    _ = metric.sign  # refuses a metric that cannot choose, before anything runs
    groups: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[digest([cell.benchmark | {"seed": None}, cell.run | {"seed": None}, cell.entry])].append(cell)
    axes = {key: _axes(recipe, tune, group[0], maker) for key, group in groups.items()}
    _check_used(tune.axes, list(axes.values()), "in [tune.axes]")
    for entry, methods in enumerate(recipe.methods):
        own = [axes[key] for key, group in groups.items() if group[0].entry == entry]
        _check_used(subtable(methods, "tune")[1], own, "in a method's tune")
    tried = {key: trials(each, tune) for key, each in axes.items() if each}
    _check_budget(tune, {len(options): groups[key][0].run for key, options in tried.items()})
    for key, group in groups.items():
        if key not in tried:
            yield from (_job(cell, maker) for cell in group)
            continue
        runs = [(cell.benchmark.get("seed", cell.seed), cell.run) for cell in group]
        benchmark = {name: value for name, value in group[0].benchmark.items() if name != "seed"}
        yield plan_search(maker, tune, metric, benchmark, runs, tried[key])


def _axes(recipe: Recipe, tune: Tune, cell: Cell, maker: Maker) -> Table:
    tunable = maker.options(cell.run) - RunSpec.names(Role.TO_METHOD)
    asked = tune.axes | subtable(recipe.methods[cell.entry], "tune")[1]
    axes = {name: values for name, values in asked.items() if name in tunable}
    if fixed := [name for name in axes if name in cell.run]:
        raise AdaptersError(f"{fixed[0]} is both set and tuned for {cell.run['method']}. Leave out one.")
    return axes


def _check_budget(tune: Tune, sizes: dict[int, Table]) -> None:
    """`sizes` has a run for each number of trials. Only a random search may end early, having tried everything."""
    if not sizes:
        raise AdaptersError("[tune] has nothing to tune. Add axes, such as axes = { lr = [1e-4, 1e-3] }.")
    if tune.search == "grid" and len({*sizes, tune.budget or max(sizes)}) > 1:
        counts = ", ".join(f"{size} for {run['method']}{'+la' if run['la'] else ''}" for size, run in sizes.items())
        budget = f" of {tune.budget}" if tune.budget else ""
        raise AdaptersError(
            f"Every method must get the same budget{budget}, but the grids have "
            f'{counts}.\nMake them equal, or set search = "random" and a budget in [tune].'
        )
