// The twin of ../go/main.go.

#include "gpupolicy_sdk.h"

static bool grow(const gp_pool *p, const gp_request *r, gp_growth *growth) {
    *growth = (gp_growth){.create = r->missing, .whole_pages = p->evicted > 0};
    return true;
}

const gp_policy gp_this_policy = {.name = "pages", .grow = grow};
