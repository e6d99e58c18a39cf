#include "front/migration/debt.h"

#include <sys/param.h>

#define RECORD_VERSION 0x81 /* no page starts so, and clients see none but pages */

void debt_add(struct debt *debt, struct debt more)
{
    if (more.since)
        debt->since = debt->since ? MIN(debt->since, more.since) : more.since;
    debt->flush |= more.flush;
}

static void put_debt(struct buffer *out, struct debt debt)
{
    buffer_put_u64(out, debt.since);
    buffer_put_u8(out, debt.flush);
}

void debt_record_encode(struct buffer *out, const struct debt_record *record)
{
    buffer_put_u8(out, RECORD_VERSION);
    buffer_put_u64(out, record->repairer);
    put_debt(out, record->open);
    put_debt(out, record->taken);
}

static struct debt take_debt(struct reader *in)
{
    struct debt debt = {.since = reader_u64(in)};
    debt.flush = reader_u8(in);
    return debt;
}

struct debt_record debt_record_decode(struct reader in)
{
    bool known = reader_u8(&in) == RECORD_VERSION;
    struct debt_record record = {.repairer = reader_u64(&in)};
    record.open = take_debt(&in);
    record.taken = take_debt(&in);
    return known && !in.failed ? record : (struct debt_record){0};
}
