/* How much of a card the worker takes. Any thread. */
#ifndef DAEMON_DEVICE_SHARE_H
#define DAEMON_DEVICE_SHARE_H

#include <stdbool.h>
#include <sys/param.h>

#include "daemon/base/config.h"

/* Under MPS the worker keeps its SMs for as long as it is resident, so with all of them no other program
 * would run. On an H100 this is 16, beside which PyTorch keeps 0.84 of its matrix speed; beside 10, 0.86. */
#define SHARE_MPS_PERCENT 12

/* `setting` is as config.worker_sms. */
static inline int64_t share_sms(int64_t setting, int64_t card_sms, bool is_under_mps)
{
    int64_t percent = setting ? -setting : is_under_mps ? SHARE_MPS_PERCENT : 100;
    int64_t wanted = setting > 0 ? setting : (card_sms * percent + 50) / 100;
    return MIN(MAX(wanted, CONFIG_LEAST_SMS), card_sms);
}

#endif
