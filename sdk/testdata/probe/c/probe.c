// The twin of ../go/main.go.

#include "gpupolicy_sdk.h"

static gp_setting size = GP_SIZE("size", "3MiB", "a size");
static gp_setting share = GP_SHARE("share", "25%", "a share");
static gp_setting period = GP_DURATION("period", "2s", "a duration");
static gp_setting on = GP_BOOLEAN("on", "true", "a boolean");
static gp_setting pick = GP_CHOICE("pick", "b", "a choice", "a", "b", "c");
static gp_setting extra = GP_SIZE("extra", "", "a size with no default");

static uint64_t setup;

static uint64_t fold(const uint64_t *values, size_t count) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = sum * 31 + values[i];
    return sum;
}
#define FOLD(...) fold((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

static uint64_t text(const char *s) {
    uint64_t sum = 0;
    while (*s)
        sum = sum * 31 + (unsigned char)*s++;
    return sum;
}

static uint64_t usages(const gp_usage *list, uint32_t count) {
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum = FOLD(sum, text(list[i].name), list[i].live);
    return sum;
}

static uint64_t pool(const gp_pool *p) {
    return FOLD(p->device, p->exclusive, p->paused, p->now, p->wall, p->zone, p->total, p->free, p->limit, p->held,
                p->cached, p->live, p->host, p->host_held, p->host_total, p->peak_live, p->recent_live,
                p->recent_in_use, p->allocations, p->moves, p->refusals, p->evicted, p->restored,
                usages(p->clients, p->clients_count), usages(p->tags, p->tags_count));
}

static uint64_t request(const gp_request *r) {
    return FOLD(r->size, r->missing, r->movable, r->page_size, r->stream, text(r->client), text(r->tag), r->evictable);
}

static const char *init(const gp_capabilities *host) {
    if (extra.given && !on.on) {
        static char message[4096] = "extra needs on";
        memset(message + strlen(message), '!', extra.bytes);
        return message;
    }
    setup = FOLD(size.given, on.on, extra.bytes, (host->hooks & GP_HOOK_TICK) != 0, host->last_action >= GP_SLEEP,
                 host->last_placement >= GP_PLACE_ASK, host->max_rules >= 256);
    return NULL;
}

static bool reserve(const gp_pool *p, gp_plan *plan) {
    static gp_rule rules[GP_MAX_USAGES];
    for (uint32_t i = 0; i < p->clients_count; i++)
        rules[i] = (gp_rule){p->clients[i].name, pick.choices[pick.choice], p->clients[i].live, 512, 4, GP_PLACE_HOST};
    *plan = (gp_plan){.floor = size.bytes, .ceiling = gp_share_of(share.share, p->total), .host_ceiling = setup,
                      .tick = period.duration, .rules = rules, .rules_count = p->clients_count};
    return true;
}

static bool grow(const gp_pool *p, const gp_request *r, gp_growth *growth) {
    if (r->size == 1) {
        gp_log(GP_LEVEL_ERROR, "asked to crash");
        __builtin_trap();
    }
    *growth = (gp_growth){.move = pool(p), .create = request(r), .host = gp_client_live(p, r->client) + gp_tag_live(p, r->tag), .refuse = r->evictable};
    return r->size != 0;
}

static const gp_candidate *first;
static uint64_t keys[GP_MAX_CANDIDATES];

static bool before(const gp_candidate *a, const gp_candidate *b) { return keys[a - first] < keys[b - first]; }

static bool evict(const gp_pool *p, const gp_eviction *e, gp_victims *victims) {
    (void)p;
    first = e->candidates;
    for (const gp_candidate *c = first; c < first + e->candidates_count; c++)
        keys[c - first] = FOLD(e->purpose, e->need, c->size, c->age, c->idle, c->born, c->used, text(c->client),
                               text(c->tag), c->evictable, c->busy) % 101;
    *victims = gp_sorted(e, before);
    return true;
}

static bool oom_retry(const gp_pool *p, const gp_shortage *s, gp_recovery *recovery) {
    (void)p;
    uint64_t sum = FOLD(request(&s->request), s->cause, s->attempt, s->short_by, s->draining, s->evictable, s->host_room,
                        s->tried_cache, s->tried_wait, s->tried_evict, s->tried_host);
    *recovery = (gp_recovery){.action = GP_SLEEP, .bytes = sum, .duration = s->waited};
    return true;
}

static bool tick(const gp_pool *p, gp_adjustment *adjustment) {
    gp_log_number(GP_LEVEL_WARN, "held", p->held);
    *adjustment = (gp_adjustment){.release = pool(p), .create = 1, .restore = 2, .release_host = 3,
                                  .next = gp_time_of_day(p), .replan = p->paused};
    return true;
}

const gp_policy gp_this_policy = {
    .name = "probe",
    .help = "folds every question into its reply",
    .settings = {&size, &share, &period, &on, &pick, &extra},
    .init = init,
    .reserve = reserve,
    .grow = grow,
    .evict = evict,
    .oom_retry = oom_retry,
    .tick = tick,
};
