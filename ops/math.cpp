#include "mezzo/ops/math.h"

#include <numbers>

#include "mezzo/ops/elementwise.h"

namespace mezzo {
namespace {

using std::numbers::inv_sqrtpi, std::numbers::ln10, std::numbers::ln2;

const Elementwise kAbs(
    "abs", Domain::kAny, [](Expr x) { return abs(x); }, [](Expr g, Expr x) { return g * sign(x); });
const Elementwise kNeg(
    "neg", Domain::kNumbers, [](Expr x) { return -x; }, [](Expr g) { return -g; });
const Elementwise kSign(
    "sign", Domain::kAny, [](Expr x) { return sign(x); }, [](Expr) { return Expr(0); });
const Elementwise kSquare(
    "square", Domain::kAny, [](Expr x) { return x * x; }, [](Expr g, Expr x) { return 2 * g * x; },
    amp::Rule::kFloat32);
const Elementwise kReciprocal(
    "reciprocal", Domain::kReals, [](Expr x) { return 1 / x; },
    [](Expr g, Expr, Expr y) { return -g * y * y; }, amp::Rule::kFloat32);
const Elementwise kSqrt(
    "sqrt", Domain::kReals, [](Expr x) { return sqrt(x); },
    [](Expr g, Expr, Expr y) { return g / (2 * y); });
const Elementwise kRsqrt(
    "rsqrt", Domain::kReals, [](Expr x) { return 1 / sqrt(x); },
    [](Expr g, Expr, Expr y) { return -0.5 * g * y * y * y; }, amp::Rule::kFloat32);
const Elementwise kExp(
    "exp", Domain::kReals, [](Expr x) { return exp(x); },
    [](Expr g, Expr, Expr y) { return g * y; }, amp::Rule::kFloat32);
const Elementwise kExpm1(
    "expm1", Domain::kReals, [](Expr x) { return expm1(x); },
    [](Expr g, Expr, Expr y) { return g * (y + 1); }, amp::Rule::kFloat32);
const Elementwise kLog(
    "log", Domain::kReals, [](Expr x) { return log(x); }, [](Expr g, Expr x) { return g / x; },
    amp::Rule::kFloat32);
const Elementwise kLog1p(
    "log1p", Domain::kReals, [](Expr x) { return log1p(x); },
    [](Expr g, Expr x) { return g / (1 + x); }, amp::Rule::kFloat32);
const Elementwise kLog2(
    "log2", Domain::kReals, [](Expr x) { return log(x) / ln2; },
    [](Expr g, Expr x) { return g / (x * ln2); }, amp::Rule::kFloat32);
const Elementwise kLog10(
    "log10", Domain::kReals, [](Expr x) { return log(x) / ln10; },
    [](Expr g, Expr x) { return g / (x * ln10); }, amp::Rule::kFloat32);
const Elementwise kSin(
    "sin", Domain::kReals, [](Expr x) { return sin(x); },
    [](Expr g, Expr x) { return g * cos(x); });
const Elementwise kCos(
    "cos", Domain::kReals, [](Expr x) { return cos(x); },
    [](Expr g, Expr x) { return -g * sin(x); });
const Elementwise kTan(
    "tan", Domain::kReals, [](Expr x) { return tan(x); },
    [](Expr g, Expr, Expr y) { return g * (1 + y * y); }, amp::Rule::kFloat32);
const Elementwise kAsin(
    "asin", Domain::kReals, [](Expr x) { return asin(x); },
    [](Expr g, Expr x) { return g / sqrt(1 - x * x); }, amp::Rule::kFloat32);
const Elementwise kAcos(
    "acos", Domain::kReals, [](Expr x) { return acos(x); },
    [](Expr g, Expr x) { return -g / sqrt(1 - x * x); }, amp::Rule::kFloat32);
const Elementwise kAtan(
    "atan", Domain::kReals, [](Expr x) { return atan(x); },
    [](Expr g, Expr x) { return g / (1 + x * x); });
const Elementwise kSinh(
    "sinh", Domain::kReals, [](Expr x) { return sinh(x); },
    [](Expr g, Expr x) { return g * cosh(x); }, amp::Rule::kFloat32);
const Elementwise kCosh(
    "cosh", Domain::kReals, [](Expr x) { return cosh(x); },
    [](Expr g, Expr x) { return g * sinh(x); }, amp::Rule::kFloat32);
const Elementwise kTanh(
    "tanh", Domain::kReals, [](Expr x) { return tanh(x); },
    [](Expr g, Expr, Expr y) { return g * (1 - y * y); });
const Elementwise kSigmoid(
    "sigmoid", Domain::kReals, [](Expr x) { return sigmoid(x); },
    [](Expr g, Expr, Expr y) { return g * y * (1 - y); });
const Elementwise kErf(
    "erf", Domain::kReals, [](Expr x) { return erf(x); },
    [](Expr g, Expr x) { return g * (2 * inv_sqrtpi) * exp(-x * x); });
const Elementwise kFloor(
    "floor", Domain::kNumbers, [](Expr x) { return floor(x); }, [](Expr) { return Expr(0); });
const Elementwise kCeil(
    "ceil", Domain::kNumbers, [](Expr x) { return ceil(x); }, [](Expr) { return Expr(0); });
const Elementwise kRound(
    "round", Domain::kNumbers, [](Expr x) { return round(x); }, [](Expr) { return Expr(0); });
const Elementwise kTrunc(
    "trunc", Domain::kNumbers, [](Expr x) { return trunc(x); }, [](Expr) { return Expr(0); });

}  // namespace

Tensor abs(const Tensor& x) { return kAbs(x); }
Tensor neg(const Tensor& x) { return kNeg(x); }
Tensor sign(const Tensor& x) { return kSign(x); }
Tensor square(const Tensor& x) { return kSquare(x); }
Tensor reciprocal(const Tensor& x) { return kReciprocal(x); }
Tensor sqrt(const Tensor& x) { return kSqrt(x); }
Tensor rsqrt(const Tensor& x) { return kRsqrt(x); }
Tensor exp(const Tensor& x) { return kExp(x); }
Tensor expm1(const Tensor& x) { return kExpm1(x); }
Tensor log(const Tensor& x) { return kLog(x); }
Tensor log1p(const Tensor& x) { return kLog1p(x); }
Tensor log2(const Tensor& x) { return kLog2(x); }
Tensor log10(const Tensor& x) { return kLog10(x); }
Tensor sin(const Tensor& x) { return kSin(x); }
Tensor cos(const Tensor& x) { return kCos(x); }
Tensor tan(const Tensor& x) { return kTan(x); }
Tensor asin(const Tensor& x) { return kAsin(x); }
Tensor acos(const Tensor& x) { return kAcos(x); }
Tensor atan(const Tensor& x) { return kAtan(x); }
Tensor sinh(const Tensor& x) { return kSinh(x); }
Tensor cosh(const Tensor& x) { return kCosh(x); }
Tensor tanh(const Tensor& x) { return kTanh(x); }
Tensor sigmoid(const Tensor& x) { return kSigmoid(x); }
Tensor erf(const Tensor& x) { return kErf(x); }
Tensor floor(const Tensor& x) { return kFloor(x); }
Tensor ceil(const Tensor& x) { return kCeil(x); }
Tensor round(const Tensor& x) { return kRound(x); }
Tensor trunc(const Tensor& x) { return kTrunc(x); }

}  // namespace mezzo
