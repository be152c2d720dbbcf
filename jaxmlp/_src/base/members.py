# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.members import PerMember as PerMember  # noqa: F401  moved
from jaxmlp._src.core.members import check_members as check_members  # noqa: F401  moved
from jaxmlp._src.core.members import each_value as each_value  # noqa: F401  moved
from jaxmlp._src.core.members import first_value as first_value  # noqa: F401  moved
from jaxmlp._src.core.members import is_per_member as is_per_member  # noqa: F401  moved
from jaxmlp._src.core.members import member_values as member_values  # noqa: F401  moved
from jaxmlp._src.core.members import one_member as one_member  # noqa: F401  moved
from jaxmlp._src.core.members import separate as separate  # noqa: F401  moved
from jaxmlp._src.core.members import varying as varying  # noqa: F401  moved
