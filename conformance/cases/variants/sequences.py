"""A declared call among others: the steps of an optimizer, or two backward passes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from conformance.cases.declared import Question, Trial, seed_of
from conformance.cases.evaluate import Interpreter
from refflow.core.cases import signed
from refflow.core.errors import OpError
from refflow.core.graph import Call, Graph
from refflow.core.traits import Role
from refflow.core.value import literal
from refflow.runtime.host import from_numpy, to_numpy

TRAJECTORY_STEPS = 10


def _trajectory(trial: Trial) -> Question:
    """An update's results are the weight and the states, which the next step takes back in."""
    op, call = trial.op, trial.call
    (gradient,) = op.inputs_as(Role.GRADIENT)
    graph = Graph({name: x for name, x in trial.graph.inputs.items() if name != gradient})
    recipes = {name: recipe for name, recipe in trial.recipes.items() if name != gradient}
    operands = dict(zip(op.input_names, call.inputs, strict=False))
    carried = [name for name in operands if name != gradient][: len(call.outputs)]
    for step in range(1, TRAJECTORY_STEPS + 1):
        name = operands[gradient] = f"{gradient}{step}"
        graph.inputs[name] = trial.graph.inputs[gradient]
        recipes[name] = trial.recipes[gradient]._replace(seed=seed_of(trial.seed, trial.id, name))
        numbers = op.step_rule(step, **call.attrs) if op.step_rule else ()
        for last, number in zip(reversed(op.input_names), reversed(numbers), strict=False):
            operands[last] = literal(number, trial.dtype)
        outputs = tuple(f"{name}{step}" for name in carried)
        graph.calls.append(Call(call.op, tuple(operands.values()), call.attrs, outputs))
        operands.update(zip(carried, outputs, strict=True))
    graph.outputs += graph.calls[-1].outputs
    inputs = {name: recipes[name].sample(type) for name, type in graph.inputs.items()}
    chained = replace(trial, graph=graph, inputs=inputs, recipes=recipes)
    return replace(chained.question(f"{TRAJECTORY_STEPS}-steps"), differentiate=[])


def trajectories(trials: Sequence[Trial]) -> Iterator[Question]:
    for trial in trials:
        is_update = Role.GRADIENT in trial.op.roles
        if is_update and trial.dtype.bytes >= 4 and len(trial.recipes) == len(trial.inputs):
            yield _trajectory(trial)


def second_order(trial: Trial) -> Iterator[Question]:
    """The gradient of the gradient of a function of one element, unless that is zero."""
    ((name, type),) = trial.graph.inputs.items()
    recipes = trial.recipes | {
        k: signed().recipe(seed_of(trial.seed, trial.id, k)) for k in ("dy", "ddx")
    }
    calls = [
        Call("track", (name,), {}, ("leaf",)),
        replace(trial.call, inputs=("leaf",), outputs=("y",)),
        Call("gradient_of", ("y", "dy", "leaf"), {}, ("dx",)),
        Call("gradient_of", ("dx", "ddx", "leaf"), {}, ("y0",)),
    ]
    graph = Graph(dict.fromkeys(recipes, type), calls, ["y0"])
    inputs = {k: recipe.sample(type) for k, recipe in recipes.items()}
    feeds = {k: from_numpy(x) for k, x in inputs.items()}
    try:
        (curvature,) = Interpreter({}).forward(graph, feeds, ())
    except OpError:
        return
    if to_numpy(curvature).any():
        twice = replace(trial, graph=graph, inputs=inputs, recipes=recipes)
        yield replace(twice.question("second-order"), differentiate=[])
