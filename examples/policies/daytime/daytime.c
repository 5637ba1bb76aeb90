// Daytime leaves part of the card to colleagues during working hours, and takes it back at night.
//
// A lower ceiling never takes live memory away. The cache above it goes back to
// the card, and the pool does not grow until it is under the ceiling again.

#include "gpupolicy_sdk.h"

static gp_setting day = GP_SHARE("day", "50%", "the most of the card to hold by day");
static gp_setting night = GP_SHARE("night", "100%", "the most of the card to hold by night");
static gp_setting day_starts = GP_DURATION("day_starts", "8h", "when the day starts, after local midnight");
static gp_setting day_ends = GP_DURATION("day_ends", "20h", "when the day ends; before day_starts, the day spans midnight");

// The wall clock can jump, so it is read this often and no timer is set for the next change.
static const gp_duration check_every = GP_MINUTE;

static uint64_t ceiling_in_force;

static const char *init(const gp_capabilities *engine) {
    (void)engine;
    if (day.share == 0 || night.share == 0)
        return "day and night must each be above 0";
    if (day_starts.duration > GP_DAY || day_ends.duration > GP_DAY)
        return "day_starts and day_ends are times after midnight, from 0s to 24h, such as 8h30m";
    return NULL;
}

static uint64_t ceiling_now(const gp_pool *pool) {
    gp_duration now = gp_time_of_day(pool);
    bool started = now >= day_starts.duration, ended = now >= day_ends.duration;
    bool is_day = day_starts.duration <= day_ends.duration ? started && !ended : started || !ended;
    return gp_share_of(is_day ? day.share : night.share, pool->total);
}

static bool reserve(const gp_pool *pool, gp_plan *plan) {
    plan->ceiling = ceiling_in_force = ceiling_now(pool);
    plan->tick = check_every;
    gp_log_number(GP_LEVEL_INFO, "the ceiling, in MiB, is now", plan->ceiling / GP_MIB);
    return true;
}

static bool tick(const gp_pool *pool, gp_adjustment *adjustment) {
    uint64_t ceiling = ceiling_now(pool);
    if (ceiling != ceiling_in_force)
        adjustment->replan = true; // the engine itself sheds the cache above a new ceiling
    else if (pool->held > ceiling)
        adjustment->release = pool->held - ceiling;
    // Tick on the minute, so that the ceiling changes on time.
    adjustment->next = check_every - gp_time_of_day(pool) % check_every;
    return true;
}

const gp_policy gp_this_policy = {
    .name = "daytime",
    .help = "a ceiling that changes with the time of day",
    .settings = {&day, &night, &day_starts, &day_ends},
    .init = init,
    .reserve = reserve,
    .tick = tick,
};
