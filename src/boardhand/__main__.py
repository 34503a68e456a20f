from boardhand.frontends.cli import main

main(prog_name="boardhand")
