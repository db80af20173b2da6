#include "collect/collector.h"

#include "track/jobs.h"

struct event event_of_record(struct jobs *jobs, struct context *context, const struct record *record,
                             enum event_kind kind)
{
    const char *comm = (const char *)record->thread.comm;
    return (struct event){
        .kind = kind,
        .time_ns = record->time_ns,
        .thread = {record->thread.pid, record->thread.tid, comm, context ? context->comm : comm,
                   jobs_observe(jobs, context, record->cgroup)},
    };
}

const struct stack *count_stack(struct tallies *tallies, struct recorded_stack recorded)
{
    if (recorded.stack)
        tally_stack(tallies, recorded.shortfall);
    return recorded.stack;
}
