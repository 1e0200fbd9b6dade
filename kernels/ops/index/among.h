/* The hash set of the ids that a search is among. It is at most half full. */

#define AMONG_EMPTY (~0ULL)

OP_FUNCTION void among_insert(const struct index_scan *scan, long long id)
{
    unsigned long long *set = INDEX_AT(unsigned long long, scan->set), bits = (unsigned long long)id;
    for (unsigned long long place = INDEX_HASH(id, scan->salt); id >= 0; place++) {
#if OP_ON_CARD
        unsigned long long old = atomicCAS(&set[place & scan->set_mask], AMONG_EMPTY, bits);
#else
        unsigned long long old = __sync_val_compare_and_swap(&set[place & scan->set_mask], AMONG_EMPTY, bits);
#endif
        if (old == AMONG_EMPTY || old == bits)
            return;
    }
}

OP_FUNCTION bool among_has(const struct index_scan *scan, long long id)
{
    for (unsigned long long place = INDEX_HASH(id, scan->salt);; place++) {
        unsigned long long held = INDEX_AT(const unsigned long long, scan->set)[place & scan->set_mask];
        if (held == AMONG_EMPTY || held == (unsigned long long)id)
            return held != AMONG_EMPTY;
    }
}
