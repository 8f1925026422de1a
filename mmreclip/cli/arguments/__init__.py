"""The flags of each command. These modules import no dependency, so that `--help` is fast."""
