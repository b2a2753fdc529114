"""`refflow ops`: the op set, read from the registry."""

import click


@click.command()
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print the whole reference as Markdown.")
def ops(name: str | None, markdown: bool) -> None:
    """List the ops, or show one: its definition, gradient, API names and signatures.

    NAME may also be a name from either API, such as flow.nn.functional.relu.
    """
    from refflow.explain.lines import show
    from refflow.explain.op_reference import pages

    if markdown and name:
        raise click.UsageError("--markdown prints every op, so it takes no NAME")
    if markdown:
        click.echo(pages.markdown(), nl=False)
    else:
        show(pages.op_lines(name) if name else pages.index_lines())
