"""Gradients on request, and custom functions."""

from mezzo._grad_mode import *
from mezzo.autograd import functional as functional
from mezzo.autograd._gradcheck import gradcheck as gradcheck
from mezzo.autograd._gradcheck import gradgradcheck as gradgradcheck
from mezzo.autograd._passes import Variable as Variable
from mezzo.autograd._passes import backward as backward
from mezzo.autograd._passes import grad as grad
from mezzo.autograd.function import Function as Function
