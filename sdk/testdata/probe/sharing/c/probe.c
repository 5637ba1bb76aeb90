// The twin of ../go/main.go.

#include "gpupolicy_sdk.h"

static uint64_t fold(const uint64_t *values, size_t count) {
    uint64_t sum = 0;
    while (count > 0)
        sum = sum * 31 + values[--count];
    return sum;
}
#define FOLD(...) fold((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

static uint64_t text(const char *s) {
    uint64_t sum = 0;
    while (*s)
        sum = sum * 31 + (unsigned char)*s++;
    return sum;
}

static bool arbitrate(const gp_machine *m, gp_allotment *allotment) {
    gp_grant *grants = gp_allot(m, allotment);
    for (uint32_t i = 0; i < m->members_count; i++) {
        const gp_member *p = &m->members[i];
        grants[i].bytes = FOLD(p->process, p->job, p->card, p->user, p->priority, p->guarantee, p->least, p->need,
                               p->data, p->wanted, p->held, p->cached, p->waiting, p->idle);
        grants[i].wait = p->priority < 0;
        grants[i].shadow = text(p->name);
        grants[i].host = p->host_held;
        if (p->waiting)
            grants[i].ready = p->need;
    }
    uint64_t cards = 0;
    for (uint32_t i = 0; i < m->cards_count; i++)
        cards = FOLD(FOLD(m->cards[i].total, m->cards[i].room), cards);
    allotment->host_budget = FOLD(cards, m->now, m->wall, m->zone, m->host_total);
    allotment->next = m->now + GP_SECOND;
    return m->host_total != 0;
}

static bool tick(const gp_pool *p, gp_adjustment *adjustment) {
    *adjustment = (gp_adjustment){.release = p->granted, .replan = p->shared};
    return true;
}

const gp_policy gp_this_policy = {.name = "sharing", .tick = tick, .arbitrate = arbitrate};
