/* The worker's size, for every setting on cards of every size. */
#undef NDEBUG
#include <assert.h>

#include "daemon/device/share.h"

int main(void)
{
    assert(share_sms(0, 132, false) == 132 && share_sms(0, 132, true) == 16);
    assert(share_sms(-25, 132, false) == 33 && share_sms(-100, 132, true) == 132);
    assert(share_sms(-1, 132, true) == 4 && share_sms(7, 132, true) == 7);
    assert(share_sms(200, 132, false) == 132 && share_sms(0, 2, true) == 2);
    for (int64_t sms = 1; sms <= 256; sms++) {
        for (int64_t setting = -100; setting <= 300; setting++) {
            int64_t taken = share_sms(setting, sms, true);
            assert(taken <= sms && (taken >= CONFIG_LEAST_SMS || taken == sms));
            assert(!setting || taken == share_sms(setting, sms, false));
        }
    }
    return 0;
}
