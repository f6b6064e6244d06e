from autoep.cli import main

main(prog_name="autoep")
