"""`hexapole nucleation`: predict nucleation fields, size defects, draw maps and train networks."""

import argparse
import runpy
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..errors import RefusedError
from ..pinn import MATERIALS, PROBLEMS, Material, NucleationPredictor, Problem
from ..pinn.materials import material_named
from ..pinn.problems import problem_named

_DEFECT = f"{', '.join(PROBLEMS)}, or your own as FILE.py:NAME, which is run"
_TAGS = """r0 is the radius over √(A/K), and dk the share of K that is lost. m and a are
the defect's Ms and A over the host's. aspect is its length over its width."""


class _Parser(argparse.ArgumentParser):
    """Takes tags after the options too, where argparse has stopped looking for them."""

    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        arguments, rest = super().parse_known_args(*args, **options)
        if "tags" not in arguments:
            return arguments, rest
        arguments.tags = [*arguments.tags, *(word for word in rest if not word.startswith("-"))]
        return arguments, [word for word in rest if word.startswith("-")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION", parser_class=_Parser)
    ranges = "\n".join(f"  {name}: {problem.ranges()}" for name, problem in PROBLEMS.items())

    def query(name: str, action: Any, summary: str) -> argparse.ArgumentParser:
        query = actions.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"tags, and their trained ranges:\n{ranges}\n\n{_TAGS}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        query.set_defaults(action=action)
        query.add_argument("defect", help=_DEFECT)
        query.add_argument("tags", nargs="*", metavar="TAG=VALUE", help="such as r0=3 dk=1/2")
        query.add_argument(
            "--material",
            help=f"a nominal preset ({', '.join(MATERIALS)}), or K,Ms,A in J/m³, A/m and J/m",
            required=name == "size",
        )
        query.add_argument("--weights", help="a file from `train` (default for your own: NAME.npz)")
        return query

    field = query("field", _field, "predict a defect's nucleation field")
    field.add_argument("--radius", type=float, help="in nm, in place of r0; needs --material")
    size = query("size", _size, "find the defect that nucleates at a measured field")
    size.add_argument("--field", type=float, required=True, help="the switching field in mT")
    size.add_argument("--error", type=float, required=True, help="its error in mT")
    draw = query("map", _map, "draw the field against the size and the one tag that is left out")
    draw.add_argument("-o", "--out", type=Path, required=True, help="a .png, .pdf or .svg file")

    train = actions.add_parser("train", help="train a network, and write it as NAME.npz")
    train.set_defaults(action=_train)
    train.add_argument("defects", nargs="+", metavar="defect", help=f"{_DEFECT}; or all of ours")
    train.add_argument("-o", "--out", type=Path, default=Path(), help="a folder (default: here)")
    train.add_argument("--seed", type=int, default=0, help="(default: 0)")
    train.add_argument("--steps", type=int, default=200, help="the most to take (default: 200)")
    train.add_argument(
        "--hidden", type=int, nargs="+", default=[16] * 3, help="layer widths (default: 16 16 16)"
    )
    train.add_argument("--batch", type=int, default=256, help="tag vectors a step (default: 256)")
    for writer in (draw, train):
        writer.add_argument("--overwrite", action="store_true", help="replace an existing file")


def run(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)


def _field(arguments: argparse.Namespace) -> None:
    predictor, material, tags = _query(arguments)
    if material is None:
        if arguments.radius is not None:
            raise RefusedError("--radius is in nm, so it needs --material; or give r0=.")
        print(f"h = {predictor.eigenvalue(**tags):.7f}")
        return
    if arguments.radius is None:
        predictor.radii(material)
        field = predictor.eigenvalue(**tags) * material.anisotropy_field
    else:
        field = predictor.field(material, arguments.radius, **tags)
    print(f"{field:.5g} mT in {material}; h = {field / material.anisotropy_field:.7f}")


def _size(arguments: argparse.Namespace) -> None:
    predictor, material, tags = _query(arguments)
    assert material is not None
    size = predictor.size(material, arguments.field, arguments.error, **tags)
    print(f"radius {size} in {material}")


def _map(arguments: argparse.Namespace) -> None:
    from ..pinn.figures import plot_map
    from ..tables.writing import check_destination

    if arguments.out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise RefusedError(f"{arguments.out} must end in .png, .pdf or .svg.")
    check_destination(arguments.out)
    _check_free(arguments.out, arguments)
    predictor, material, tags = _query(arguments)
    plot_map(predictor, material, **tags).savefig(arguments.out)
    print(f"Wrote {arguments.out}")


def _train(arguments: argparse.Namespace) -> None:
    names = list(PROBLEMS) if arguments.defects == ["all"] else arguments.defects
    problems = {arguments.out / f"{found.name}.npz": found for found in map(_problem, names)}
    for path in problems:
        _check_free(path, arguments)
    arguments.out.mkdir(parents=True, exist_ok=True)

    from ..pinn.training import train

    options = {name: getattr(arguments, name) for name in ("seed", "steps", "hidden", "batch")}
    for path, problem in problems.items():
        train(problem, **options).save(path)
        print(f"Wrote {path}")


def _check_free(path: Path, arguments: argparse.Namespace) -> None:
    if path.exists() and not arguments.overwrite:
        raise RefusedError(f"{path} exists; give --overwrite to replace it.")


def _problem(text: str) -> Problem:
    file, _, name = text.rpartition(":")
    if not file:
        return problem_named(text)
    found = runpy.run_path(file).get(name)
    if not isinstance(found, Problem):
        raise RefusedError(f"{file} defines no Defect called {name}.")
    return found


def _query(arguments: argparse.Namespace) -> tuple[NucleationPredictor, Material | None, Any]:
    problem = _problem(arguments.defect)
    usual = problem.name if arguments.defect in PROBLEMS else f"{problem.name}.npz"
    predictor = NucleationPredictor.load(arguments.weights or usual, problem)
    return predictor, _material(arguments.material), _tags(arguments.tags, problem)


def _tags(words: list[str], problem: Problem) -> dict[str, float]:
    tags = {}
    for word in words:
        name, _, value = word.partition("=")
        try:
            if name not in problem.tags or name in tags:
                raise ValueError
            tags[name] = float(Fraction(value))
        except ValueError, ArithmeticError:
            raise RefusedError(
                f"Cannot use {word!r}; give TAG=NUMBER once for each of {problem.ranges()}."
            ) from None
    return tags


def _material(text: str | None) -> Material | None:
    if text is None or "," not in text:
        return None if text is None else material_named(text)
    try:
        K, Ms, A = map(float, text.split(","))
    except ValueError:
        raise RefusedError(f"--material is {text!r}; give K,Ms,A like 2e4,1.2e6,15e-12.") from None
    return Material(K, Ms, A, "your material")
