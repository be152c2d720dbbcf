"""The built-in likelihoods beyond the lecture's three, one in each file.

`links` says how each one's outputs stand to its targets, `noise_parameter` reads and sets the size
of its noise, and `auxiliary` adds censoring or a number of trials to any of them.
"""

from jaxmlp.likelihoods.auxiliary import (
    Auxiliary,
    Censored,
    WithTrials,
    check_trials,
    plain_of,
    plain_values,
)
from jaxmlp.likelihoods.binomial import Binomial, BinomialShare
from jaxmlp.likelihoods.gamma import Gamma
from jaxmlp.likelihoods.heteroscedastic import Heteroscedastic
from jaxmlp.likelihoods.links import (
    Classes,
    Identity,
    Link,
    Log,
    LogOdds,
    LogScale,
    ignores_shift,
    is_discrete,
    link_of,
    trimmed,
)
from jaxmlp.likelihoods.log_link import LARGEST_LOG
from jaxmlp.likelihoods.negative_binomial import NegativeBinomial
from jaxmlp.likelihoods.noise_parameter import (
    first_noise,
    has_open_noise,
    largest_noise,
    noise_of,
    with_noise,
)
from jaxmlp.likelihoods.ordinal import Ordinal
from jaxmlp.likelihoods.poisson import Poisson
from jaxmlp.likelihoods.student_t import StudentT
from jaxmlp.likelihoods.weibull import Weibull
