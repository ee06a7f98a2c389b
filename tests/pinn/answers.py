"""Closed forms and finite elements: the answers that the networks are never shown."""

from functools import cache

import numpy as np
import skfem
from scipy.linalg import eigh
from scipy.optimize import brentq
from scipy.sparse.linalg import eigsh
from scipy.special import gammaln


def planar(r0, dk):
    return 1 - (_order(r0, dk) / r0) ** 2


def planar_mode(z, r0, dk):
    s = _order(r0, dk)
    return np.exp((gammaln(s + 0.5) - gammaln(s)) / 2) / np.pi**0.25 / np.cosh(z) ** s


def _order(r0, dk):
    return (np.sqrt(1 + 4 * dk * r0**2) - 1) / 2


@np.vectorize
def sphere(r0, m, a):
    def mismatch(q):
        return a * (q / np.tan(q) - 1) + 1 + np.sqrt(max(r0**2 - q**2 * a / m, 0))

    top = min(np.pi - 1e-12, r0 * np.sqrt(m / a))
    if mismatch(top) >= 0:
        return 1.0
    return (brentq(mismatch, 1e-9, top, xtol=1e-15) / r0) ** 2 * a / m


def sphere_mode(r, r0, m, a):
    h = sphere(r0, m, a)
    q, kappa = r0 * np.sqrt(h * m / a), r0 * np.sqrt(1 - h)
    norm = 2 * np.pi * (m * (1 - np.sin(2 * q) / (2 * q)) + np.sin(q) ** 2 / kappa)
    return np.where(r < 1, np.sin(q * r), np.sin(q) * np.exp(kappa * (1 - r))) / r / np.sqrt(norm)


def _lowest(basis, coefficients, volume):
    """The lowest eigenvalue and normalised mode. `coefficients(x)` gives p by axis, q and w."""
    x = np.array(basis.global_coordinates())
    (p, q, w), dv = coefficients(x), volume(x)
    stiffness = skfem.BilinearForm(
        lambda u, v, _: (sum(p[i] * u.grad[i] * v.grad[i] for i in range(len(p))) + q * u * v) * dv
    ).assemble(basis)
    mass = skfem.BilinearForm(lambda u, v, _: w * u * v * dv).assemble(basis)
    if len(p) == 1:  # Lanczos's method crawls where no mode is bound, and this matrix is small.
        inverse, modes = eigh(
            mass.toarray(), stiffness.toarray(), subset_by_index=[basis.N - 1] * 2
        )
        return min(1 / inverse[0], 1.0), np.abs(modes[:, 0]) / np.sqrt(inverse[0])
    values, modes = eigsh(stiffness, 1, mass, sigma=0, v0=np.ones(basis.N), tol=1e-7)
    return min(values[0], 1.0), np.abs(modes[:, 0])


def _edges(inside, outside, reach):
    beyond = 0.2 * np.sinh(np.linspace(0, np.arcsinh(reach / 0.2), outside + 1)[1:])
    return np.concatenate([np.linspace(0, 1, inside + 1), 1 + beyond])


def radial(profile, r0, dimensions=1, refine=8):
    """Quadratic elements for `profile(r) -> a, k, m`. Gives h, the nodes and the mode on them."""
    edges = _edges(4 * refine, 12 * refine, 300)
    basis = skfem.Basis(skfem.MeshLine(edges), skfem.ElementLineP2(), intorder=8)

    def coefficients(x):
        a, k, m = profile(x[0])
        return [a / r0**2], k, m

    surface = (2, 2 * np.pi, 4 * np.pi)[dimensions - 1]
    h, mode = _lowest(basis, coefficients, lambda x: surface * x[0] ** (dimensions - 1))
    return h, basis.doflocs[0], mode


def grain_boundary(r0, dk, m, a, refine=8):
    def profile(z):
        share = 1 - np.tanh(z) ** 2
        return 1 + (a - 1) * share, 1 - dk * share, 1 + (m - 1) * share

    return radial(profile, r0, 1, refine)


@cache
def _polar_mesh(refine):
    edges, angles = _edges(2 * refine, 6 * refine, 100), np.linspace(0, np.pi / 2, 2 * refine + 1)
    return skfem.MeshQuad2.from_mesh(skfem.MeshQuad.init_tensor(edges, angles))


def spheroid(r0, m, a, aspect, refine=4):
    """Curved quadratic elements in real space. Gives h, the nodes (across, along) and the mode."""
    polar = _polar_mesh(refine)
    semi_axes = np.array([[aspect ** (-1 / 3)], [aspect ** (2 / 3)]])
    radius, angle = polar.doflocs
    mesh = skfem.MeshQuad2(semi_axes * radius * [np.sin(angle), np.cos(angle)], polar.t)
    basis = skfem.Basis(mesh, skfem.ElementQuad2(), intorder=5)
    inside = (radius[polar.t].max(0) < 1 + 1e-9)[:, None]

    def coefficients(x):
        return [np.where(inside, a, 1) / r0**2] * 2, np.where(inside, 0, 1), np.where(inside, m, 1)

    h, mode = _lowest(basis, coefficients, lambda x: 4 * np.pi * x[0])
    return h, basis.doflocs.T, mode
