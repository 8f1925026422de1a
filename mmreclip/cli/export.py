"""`mmreclip export`."""

import argparse

from mmreclip.apis.export import export_run


def run_command(args: argparse.Namespace) -> None:
    output_path = export_run(args.run, args.out, args.weights, args.overwrite, args.half)
    print(f'Wrote {output_path} ({output_path.stat().st_size / 1e6:.1f} MB)')
