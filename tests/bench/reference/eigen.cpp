#include "tests/bench/reference/eigen.h"

#include <Eigen/Dense>
#include <unsupported/Eigen/MatrixFunctions>
#include <vector>

using Eigen::Matrix2d;
using Eigen::Matrix4d;
using Eigen::Vector2d;
using Eigen::Vector4d;

namespace
{
struct filter {
    Vector4d mean = Vector4d::Zero();
    Matrix4d cov = Matrix4d::Identity();
    Vector2d innovation;
    double nis, loglik;
};

template <int Rows, int Cols>
using rows_of = Eigen::Map<const Eigen::Matrix<double, Rows, Cols, Eigen::RowMajor>>;
} // namespace

struct eigen_bank {
    std::vector<filter> filters;
    Eigen::Matrix<double, 8, 8> block;
    Eigen::Matrix<double, 2, 4> H;
    Matrix2d R;
    Matrix4d Phi, Q;
    double dt = -1;

    /* Van Loan's method. */
    void discretise(double gap)
    {
        Eigen::Matrix<double, 8, 8> e = (block * gap).exp();
        Phi = e.bottomRightCorner<4, 4>().transpose();
        Q.noalias() = Phi * e.topRightCorner<4, 4>();
        dt = gap;
    }

    void step(filter &f, const double *y) const
    {
        Vector4d mean = Phi * f.mean;
        Matrix4d cov = Phi * f.cov * Phi.transpose() + Q;
        Eigen::Matrix<double, 4, 2> cross = cov * H.transpose();
        Matrix2d S = H * cross + R, inverse = S.inverse();
        Eigen::Matrix<double, 4, 2> gain = cross * inverse;
        f.innovation = Eigen::Map<const Vector2d>(y) - H * mean;
        f.mean = mean + gain * f.innovation;
        cov.noalias() -= gain * cross.transpose();
        f.cov = 0.5 * (cov + cov.transpose());
        f.nis = f.innovation.dot(inverse * f.innovation);
        f.loglik = -0.5 * (std::log(4 * M_PI * M_PI * S.determinant()) + f.nis);
    }
};

eigen_bank *eigen_new(size_t streams, const double *F, const double *G, const double *H,
                      const double *R)
{
    auto *bank = new eigen_bank;
    rows_of<4, 4> drift(F), noise(G);
    bank->filters.resize(streams);
    bank->block << -drift, noise * noise.transpose(), Matrix4d::Zero(), drift.transpose();
    bank->H = rows_of<2, 4>(H);
    bank->R = rows_of<2, 2>(R);
    return bank;
}

void eigen_free(eigen_bank *bank)
{
    delete bank;
}

void eigen_round(eigen_bank *bank, const double *dt, double fixed_dt, const double *y)
{
    if (!dt && bank->dt != fixed_dt)
        bank->discretise(fixed_dt);
    for (size_t i = 0; i < bank->filters.size(); i++) {
        if (dt)
            bank->discretise(dt[i]);
        bank->step(bank->filters[i], y + 2 * i);
    }
}

double eigen_loglik(const eigen_bank *bank, size_t stream)
{
    return bank->filters[stream].loglik;
}
