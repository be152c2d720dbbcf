"""Symmetries, optima and the paths between them. In reading order:

Networks that compute the same function
    symmetry       Permuting, flipping and rescaling hidden units
    align          The copy of a network that lies closest to another
    simplify       Removing dead and duplicate units

The objective at given points
    geometry       Pure functions: the Hessian, straight paths and planes
    evaluator      `Landscape`: the loss and its derivatives at flat parameter vectors
    kinks          Whether a point is stationary, even where there is no gradient
    curvature      Whether it is a minimum, a saddle, in a flat valley or on its way to infinity

The distinct optima
    census         Training many starts until they are stationary
    optima         `find_optima`: grouping them into a table

What lies between optima
    following      Descending to minima and climbing to saddles, by eigenvector following
    strings        The string method
    connect        `connect`: a low path between two optima
    saddle_search  Collecting saddles, and the minima that each joins
    graph          `transitions`: which pairs of minima to try, and the graph that results

From `evaluator` on, a point is a float64 vector of all parameters, and its loss is the objective
divided by the total weight of the cases.
"""

from jaxmlp.landscape.align import align
from jaxmlp.landscape.connect import CurvedPath, connect
from jaxmlp.landscape.geometry import Path, Plane, barrier, hessian, plane, spectrum, straight_path
from jaxmlp.landscape.graph import Transitions, transitions
from jaxmlp.landscape.optima import Optima, find_optima
from jaxmlp.landscape.simplify import simplify
from jaxmlp.landscape.symmetry import (
    Symmetry,
    apply_symmetry,
    canonicalize,
    count_symmetries,
    random_symmetry,
)
