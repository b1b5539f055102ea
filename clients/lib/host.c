#include "clients/lib/host.h"

#include <cblas.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int entered, blas_threads;

locale_t host_enter(void)
{
    pthread_mutex_lock(&lock);
    if (!entered++) {
        blas_threads = openblas_get_num_threads();
        openblas_set_num_threads(1);
    }
    pthread_mutex_unlock(&lock);
    return uselocale(newlocale(LC_ALL_MASK, "C", NULL));
}

void host_leave(locale_t before)
{
    freelocale(uselocale(before));
    pthread_mutex_lock(&lock);
    if (!--entered)
        openblas_set_num_threads(blas_threads);
    pthread_mutex_unlock(&lock);
}
