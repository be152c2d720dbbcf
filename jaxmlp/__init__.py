from jaxmlp._src.base.sine import noisy_sine
from jaxmlp._src.model.backprop import backprop
from jaxmlp._src.model.likelihoods import Bernoulli, Categorical, Gaussian, Heteroscedastic, Likelihood, Poisson, StudentT
from jaxmlp._src.model.network import Network, apply, features, init
from jaxmlp._src.model.objective import l2_penalty, nll, objective
from jaxmlp._src.optimizers.directions import bfgs, conjugate_gradient, lbfgs
from jaxmlp._src.optimizers.first_order import adam, gradient_descent
from jaxmlp._src.optimizers.newton import levenberg_marquardt, newton
from jaxmlp._src.training.members import per_member, sweep
from jaxmlp._src.training.run import History, Run
from jaxmlp._src.training.splits import Splits, bootstrap, folds, holdout, time_folds
from jaxmlp._src.training.stopping import Status, Stopping
from jaxmlp._src.training.stream import train_stream
from jaxmlp._src.training.supervisor import Interrupted
from jaxmlp._src.training.train import train, train_one
