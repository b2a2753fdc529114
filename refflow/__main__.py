from refflow.cli.main import main

main(prog_name="refflow")
