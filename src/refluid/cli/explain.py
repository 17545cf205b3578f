"""`refluid explain`: how a saved model is compiled, and which kernels run it."""

from pathlib import Path

from refluid.cli.summary import printable
from refluid.compiler import pipeline
from refluid.compiler.graph import Graph
from refluid.compiler.graph.printer import format_graph
from refluid.ir import EnforceNotMet
from refluid.ops import Context
from refluid.runtime.explanation import explain_plan
from refluid.runtime.model import SavedModel, store
from refluid.runtime.plan import plan_for
from refluid.runtime.samples import sample_input


def explain_model(path: Path, batch: int, every_pass: bool) -> str:
    """Kernels are chosen by their inputs' sizes, so the model is run once on a made-up batch."""
    model, context, sections = SavedModel.find(path), Context(), []
    model.switch_to_test()
    store(model.parameters, context.scope)

    def show(name: str, graph: Graph) -> None:
        sections.append(f"After {name}:\n{format_graph(graph)}")

    observers = pipeline.observers.copy()
    pipeline.observers += [show] * every_pass
    try:
        plan = plan_for(model.program, tuple(model.feeds), tuple(model.fetches))
    finally:
        pipeline.observers[:] = observers

    feeds = sample_input(model, batch)
    sections.append("\n".join(f"Input {name}: {tensor.spec}" for name, tensor in feeds.items()))
    try:
        plan.run(feeds, context)
    except EnforceNotMet as error:
        remedy = "Use `refluid run --explain` on a script that feeds it"
        sections.append(f"The model does not take made-up input: {error}\n{remedy}.")
    lines = "\n\n".join([*sections, explain_plan(plan)]).split("\n")
    return "\n".join(map(printable, lines))
