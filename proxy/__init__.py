"""The gateway. docs/architecture.md follows a request through it."""

import sys

from proxy._aliases import AliasImporter

sys.meta_path.insert(0, AliasImporter())
