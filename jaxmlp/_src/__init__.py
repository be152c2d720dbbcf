"""Pickles of formats 1 to 3 name modules that were in here. Nothing else imports this."""

import sys

import jaxmlp
from jaxmlp.io import OldModules

sys.meta_path.insert(0, OldModules(jaxmlp))
