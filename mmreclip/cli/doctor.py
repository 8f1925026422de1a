"""`mmreclip doctor`."""

import argparse
import sys

from mmreclip.apis.diagnostics import FAIL, examine_installation


def run_command(args: argparse.Namespace) -> None:
    findings = examine_installation()
    for finding in findings:
        print(
            f'{finding.level:<5} {finding.text}'
            + (f'\n      fix: {finding.fix}' if finding.fix else '')
        )
    if any(finding.level == FAIL for finding in findings):
        sys.exit(1)
