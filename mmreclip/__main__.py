from mmreclip.cli.process import run_program

run_program()
