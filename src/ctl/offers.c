#include "ctl/offers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/check.h"
#include "base/instant.h"
#include "ctl/terminal.h"
#include "model/versions.h"

#define BATCH_BYTES (256u << 10)
#define IN_FLIGHT_MAX_BYTES (16u << 20)

void offers_open(struct offers *offers, struct channel *session, bool only_if_absent)
{
    json_t *hold = session_call(session, "hold", NULL);
    *offers = (struct offers){.session = session,
                              .only_if_absent = only_if_absent,
                              .migrating = json_is_true(json_object_get(hold, "migrating")),
                              .born = field_number(hold, "born"),
                              .offset_s = (double)field_number(hold, "time_us") / SECOND_US -
                                          steady_seconds(),
                              .lead_s = (int64_t)field_number(hold, "lead_s"),
                              .value_max_bytes = field_number(hold, "value_max_bytes")};
    pause_ms((unsigned)field_number(hold, "wait_ms"));
    json_decref(hold);
}

uint32_t offers_now_s(const struct offers *offers)
{
    return (uint32_t)((int64_t)(steady_seconds() + offers->offset_s) - offers->lead_s);
}

static void send_batch(struct offers *offers, const struct offer_batch *batch)
{
    offers->batches_in_flight++;
    offers->bytes_in_flight += batch->body.size;
    session_send(offers->session, CONTROL_OFFER, (uint16_t)(batch - offers->batches),
                 batch->body.bytes, batch->body.size);
}

/* False if the row must be offered again. */
static bool tally(struct offers *offers, struct offer_batch *batch, enum status status)
{
    switch (status) {
    case STATUS_OK:
        offers->applied++;
        return true;
    case STATUS_NOT_STORED:
        offers->superseded++;
        return true;
    case STATUS_NOT_FOUND:
        offers->too_old++;
        return true;
    case STATUS_TOO_LARGE:
    case STATUS_TOO_MANY_VERSIONS:
        offers->too_large++;
        return true;
    default:
        session_endure(status, &batch->failing_since_s,
                       "what was written stays, and the command can be run again");
        return false;
    }
}

/* Leaves in the batch only the rows that must be offered again. */
static void sift(struct offers *offers, struct offer_batch *batch, struct reader statuses)
{
    struct reader rows = reader_of(batch->body.bytes + 1, batch->body.size - 1);
    batch->body.size = 1;
    batch->rows = 0;
    while (statuses.left) {
        const uint8_t *start = rows.next;
        struct row row;
        CHECK(row_decode(&rows, &row));
        if (tally(offers, batch, reader_u8(&statuses)))
            continue;
        size_t size = (size_t)(rows.next - start);
        memmove(batch->body.bytes + batch->body.size, start, size);
        batch->body.size += size;
        batch->rows++;
    }
}

static void receive_batch(struct offers *offers)
{
    struct session_reply reply = session_receive(offers->session, CONTROL_OFFER, OFFER_BATCHES);
    struct offer_batch *batch = &offers->batches[reply.tag];
    if (!batch->rows || reply.body.left != batch->rows)
        fail("the node answered for rows that were not sent");
    offers->batches_in_flight--;
    offers->bytes_in_flight -= batch->body.size;
    sift(offers, batch, reply.body);
    if (batch->rows) {
        pause_ms(SESSION_RETRY_MS / (offers->batches_in_flight + 1));
        send_batch(offers, batch);
    } else {
        buffer_free(&batch->body);
        batch->failing_since_s = 0;
    }
}

static struct offer_batch *start_batch(struct offers *offers)
{
    while (offers->batches_in_flight == OFFER_BATCHES ||
           offers->bytes_in_flight >= IN_FLIGHT_MAX_BYTES)
        receive_batch(offers);
    struct offer_batch *batch = offers->batches;
    while (batch->body.size)
        batch++;
    buffer_put_u8(&batch->body, offers->only_if_absent);
    return batch;
}

static void end_batch(struct offers *offers)
{
    if (offers->filling)
        send_batch(offers, offers->filling);
    offers->filling = NULL;
}

void offers_add(struct offers *offers, const struct row *row)
{
    if (row->expires_s && row_expired(row, offers_now_s(offers))) {
        offers->expired++;
        return;
    }
    if (offer_value_size(row) > offers->value_max_bytes) {
        offers->too_large++;
        return;
    }
    /* The node makes fewer copies of a row that comes alone. */
    if (row->value_size >= BATCH_BYTES)
        end_batch(offers);
    if (!offers->filling)
        offers->filling = start_batch(offers);
    struct row offered = *row;
    offered.born = offers->born;
    versions_encode_shifted(&offers->filling->body, &offered, offers->lead_s);
    if (++offers->filling->rows == CONTROL_OFFER_MAX_ROWS ||
        offers->filling->body.size >= BATCH_BYTES)
        end_batch(offers);
}

void offers_close(struct offers *offers)
{
    end_batch(offers);
    while (offers->batches_in_flight)
        receive_batch(offers);
}

void offers_print_exceptions(const struct offers *offers)
{
    if (offers->superseded)
        printf("Skipped, since the ring has its own write or delete of the key: %" PRIu64 "\n",
               offers->superseded);
    if (offers->expired)
        printf("Expired: %" PRIu64 " (by the ring's clocks it is %s)\n", offers->expired,
               words_of_time(offers_now_s(offers)).text);
    if (offers->too_large)
        printf("NOT copied, for too many siblings or a value over --max-item-size: %" PRIu64 "\n",
               offers->too_large);
    if (offers->too_old)
        printf("NOT copied, since the ring flushed, evicted or lost touch with this node "
               "meanwhile: %" PRIu64 " (the command can be run again)\n",
               offers->too_old);
}
