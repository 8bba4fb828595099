#include "runtime/executor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/os.h"

enum { USUAL_L2_BYTES = 512 << 10, MOST_TRIPS = 1 << 24 /* of one repeat */, MOST_TRIPS_IN_RUN = 1 << 21 };
enum { KEPT_BYTES = 256 << 20 }; /* never trimmed, or a tight allowance would be mapped afresh for every run */
/* In picoseconds: what it takes to hand out work and see it done, with the moving of its data between cores. */
static const double SHARING_COST = 2e6;

struct ws_executor {
    const ws_plan *plan;
    ws_team team;
    size_t l2_bytes;
    int64_t *all_sizes, *sizes; /* of all entries, and of the request's */
    ws_buffer *slots;           /* the plan's, and then one for each output that it may have to keep */
    ws_text text;
    ws_buffer *scratch; /* one for each thread that may run a task */
    ws_allowance allowance;
    ws_call_profile *profile;
    int *cpus;
    ws_watcher *watch;
    void *watcher;

    ws_request request;
    const ws_stage *stage;
    int64_t trips;
    _Atomic bool a_task_failed;
};

struct ws_frame {
    ws_executor *executor;
    const ws_planned_call *planned;
    ws_tensor *operands;
};

static int buffer_count(const ws_plan *plan) { return plan->slot_count + plan->most_outputs; }

static void limit_memory(ws_executor *self, const ws_executor_options *options) {
    self->allowance = (ws_allowance){options->most_bytes, self->text.buffer.bytes};
    self->text.buffer.allowance = &self->allowance;
    for (int i = 0; i < buffer_count(self->plan); i++) self->slots[i].allowance = &self->allowance;
    for (int i = 0; i < options->threads; i++) self->scratch[i].allowance = &self->allowance;
}

ws_status ws_executor_new(const ws_plan *plan, const ws_executor_options *options, ws_executor **out) {
    if (options->threads < 1 || options->threads > WS_MAX_THREADS)
        return ws_fail(WS_INVALID, "threads must be from 1 to %d, not %d.", WS_MAX_THREADS, options->threads);
    for (int i = 0; i < options->cpu_count; i++)
        if (options->cpus[i] < 0 || options->cpus[i] >= WS_MAX_CPUS)
            return ws_fail(WS_INVALID, "A CPU's number must be below %d, not %d.", WS_MAX_CPUS, options->cpus[i]);
    if (plan->stack_count && !plan->pager) return ws_fail(WS_INVALID, "The plan has paged weights, and no pool.");
    ws_executor *self = calloc(1, sizeof *self);
    if (self) {
        self->plan = plan;
        self->slots = calloc((size_t)buffer_count(plan) + 1, sizeof(ws_buffer));
        self->all_sizes = calloc((size_t)plan->size_count + 1, sizeof(int64_t));
        self->scratch = calloc((size_t)options->threads, sizeof(ws_buffer));
        self->profile = calloc((size_t)plan->call_count + 1, sizeof(ws_call_profile));
        self->cpus = calloc((size_t)options->cpu_count + 1, sizeof(int));
    }
    if (!self || !self->slots || !self->all_sizes || !self->scratch || !self->profile || !self->cpus ||
        ws_text_add(&self->text, plan->text.data, plan->text.bytes, &(ws_string){0}) != WS_OK)
        return ws_executor_free(self), ws_fail(WS_NO_MEMORY, "Out of memory for a context.");
    if (options->most_bytes) limit_memory(self, options);
    for (const ws_entry *entry = plan->entries; entry < plan->entries + plan->entry_count; entry++)
        for (int i = 0; i < entry->size_count; i++) self->all_sizes[entry->first_size + i] = entry->sizes[i].left;
    for (int i = 0; i < options->cpu_count; i++) self->cpus[i] = options->cpus[i];
    self->team = (ws_team){.wanted = options->threads,
                           .cpus = self->cpus,
                           .cpu_count = options->cpu_count,
                           .should_stop = options->should_stop};
    self->l2_bytes = ws_os_l2_bytes();
    if (!self->l2_bytes) self->l2_bytes = USUAL_L2_BYTES;
    *out = self;
    return WS_OK;
}

static void free_slots_and_scratch(ws_executor *self) {
    for (int i = 0; self->slots && i < buffer_count(self->plan); i++) ws_buffer_free(&self->slots[i]);
    for (int i = 0; i < self->team.wanted; i++) ws_buffer_free(&self->scratch[i]);
}

void ws_executor_trim(ws_executor *self) {
    if (self->allowance.taken <= self->allowance.most / 4 || self->allowance.taken <= KEPT_BYTES) return;
    free_slots_and_scratch(self);
    ws_text constants = {.buffer.allowance = &self->allowance};
    if (ws_text_add(&constants, self->plan->text.data, self->plan->text.bytes, &(ws_string){0}) != WS_OK) return;
    ws_buffer_free(&self->text.buffer);
    self->text = constants;
}

void ws_executor_free(ws_executor *self) {
    if (!self) return;
    free_slots_and_scratch(self);
    ws_buffer_free(&self->text.buffer);
    free(self->all_sizes);
    free(self->slots);
    free(self->scratch);
    free(self->profile);
    free(self->cpus);
    free(self);
}

void ws_executor_set_profiling(ws_executor *self, bool on) {
    self->team.timed = on;
    if (on) memset(self->profile, 0, (size_t)self->plan->call_count * sizeof(ws_call_profile));
}

const ws_call_profile *ws_executor_profile(const ws_executor *self) { return self->profile; }

void ws_executor_watch(ws_executor *self, ws_watcher *watch, void *watcher) {
    self->watch = watch, self->watcher = watcher;
}

ws_status ws_executor_reserve(ws_executor *self, size_t scratch_bytes) {
    return ws_buffer_reserve(self->scratch, scratch_bytes);
}

ws_text *ws_executor_new_text(ws_executor *self) {
    self->text.used = self->plan->text.bytes;
    return &self->text;
}

static ws_status compute_sizes(ws_executor *self, ws_size_range range) {
    int64_t *sizes = self->sizes;
    for (int i = range.first; i < range.end; i++) {
        const ws_size *size = &self->request.entry->sizes[i];
        if (size->op >= WS_PLUS && !ws_operate(size->op, sizes[size->left], sizes[size->right], &sizes[i]))
            return ws_fail(WS_INVALID, sizes[size->right] ? "A size overflows." : "A size is divided by zero.");
    }
    return WS_OK;
}

/* The input whose size a symbol has taken, if there is one. */
static const ws_port *binder_of(const ws_entry *entry, int32_t size) {
    for (const ws_port *port = entry->inputs; port < entry->inputs + entry->input_count; port++)
        for (int axis = 0; axis < port->operand.rank; axis++)
            if (port->operand.sizes[axis] == size && entry->sizes[size].op == WS_SYMBOL) return port;
    return NULL;
}

static ws_status check_ports(const ws_executor *self, const ws_port *ports, const ws_tensor *given, int count) {
    for (int i = 0; i < count; i++) {
        const ws_operand *port = &ports[i].operand;
        const char *role = port->space == WS_INPUT ? "input" : "output", *name = ports[i].name;
        if (given[i].type != port->type)
            return ws_fail(WS_INVALID, "The %s '%.200s' must be %s, not %s.", role, name, ws_types[port->type].name,
                           ws_types[given[i].type].name);
        if (given[i].rank != port->rank)
            return ws_fail(WS_INVALID, "The %s '%.200s' must have %d ax%cs, not %d.", role, name, port->rank,
                           port->rank == 1 ? 'i' : 'e', given[i].rank);
        for (int axis = 0; axis < port->rank; axis++) {
            long long wanted = self->sizes[port->sizes[axis]], found = given[i].shape[axis];
            if (found == wanted && found <= INT32_MAX) continue;
            if (found == wanted)
                return ws_fail(WS_INVALID, "Axis %d of the %s '%.200s' is too long.", axis, role, name);
            const ws_port *other = binder_of(self->request.entry, port->sizes[axis]);
            if (other)
                return ws_fail(WS_INVALID,
                               "Axis %d of the %s '%.200s' must have size %lld to match '%.200s', not %lld.", axis,
                               role, name, wanted, other->name, found);
            return ws_fail(WS_INVALID, "Axis %d of the %s '%.200s' must have size %lld, not %lld.", axis, role, name,
                           wanted, found);
        }
    }
    return WS_OK;
}

/* Binds the symbols to the inputs' sizes, and checks the request against them. */
static ws_status admit(ws_executor *self, const ws_request *request) {
    const ws_entry *entry = request->entry;
    if (request->input_count != entry->input_count || request->output_count != entry->output_count)
        return ws_fail(WS_INVALID, "%s has %d inputs and %d outputs, not %d and %d.", entry->name, entry->input_count,
                       entry->output_count, request->input_count, request->output_count);
    self->request = *request, self->trips = 0;
    self->sizes = self->all_sizes + entry->first_size;
    /* Backwards, so that the first input to use a symbol has the last word. */
    for (int i = entry->input_count - 1; i >= 0; i--) {
        const ws_operand *port = &entry->inputs[i].operand;
        for (int axis = port->rank - 1; axis >= 0; axis--)
            if (entry->sizes[port->sizes[axis]].op == WS_SYMBOL && port->rank == request->inputs[i].rank)
                self->sizes[port->sizes[axis]] = request->inputs[i].shape[axis];
    }
    WS_TRY(compute_sizes(self, entry->of_inputs));
    WS_TRY(check_ports(self, entry->inputs, request->inputs, entry->input_count));
    if (!request->outputs) return WS_OK;
    WS_TRY(compute_sizes(self, entry->of_outputs));
    return check_ports(self, entry->outputs, request->outputs, entry->output_count);
}

typedef enum { READ, WRITE, EXTEND } purpose;

static inline ws_status resolve(ws_executor *self, const ws_operand *operand, purpose how, ws_tensor *tensor) {
    *tensor = (ws_tensor){NULL, operand->type, operand->packed, operand->rank, {0}};
    if (operand->space == WS_ABSENT) return WS_OK;
    for (int axis = 0; axis < operand->rank; axis++) tensor->shape[axis] = self->sizes[operand->sizes[axis]];
    size_t needed;
    if (!ws_tensor_bytes(tensor, &needed)) return ws_fail(WS_INVALID, "A tensor's size is negative or too large.");
    ws_memory buffer = operand->fixed;
    bool is_output = operand->space == WS_OUTPUT;
    if (operand->space == WS_SLOT || (is_output && !self->request.outputs)) {
        ws_buffer *slot = &self->slots[operand->index + (is_output ? self->plan->slot_count : 0)];
        if (how != READ && needed > slot->bytes)
            WS_TRY(how == WRITE ? ws_buffer_reserve(slot, needed) : ws_buffer_extend(slot, needed));
        buffer = (ws_memory){slot->data, slot->bytes};
    } else if (operand->space == WS_INPUT || is_output) {
        const ws_tensor *port = (is_output ? self->request.outputs : self->request.inputs) + operand->index;
        buffer.data = port->data;
        ws_tensor_bytes(port, &buffer.bytes);
        if (operand->type != port->type && ws_types[operand->type].block_bytes != ws_types[port->type].block_bytes)
            return ws_fail(WS_DAMAGED, "The plan reads or writes a port in elements of another width.");
    }
    if (needed > buffer.bytes) return ws_fail(WS_DAMAGED, "The plan reads or writes beyond the end of a buffer.");
    /* An empty tensor may come without an address, but only an absent one may go on without. */
    tensor->data = buffer.data ? (void *)buffer.data : self;
    return WS_OK;
}

ws_status ws_executor_result(ws_executor *self, const ws_port *output, ws_tensor *result) {
    return resolve(self, &output->operand, READ, result);
}

ws_status ws_bind(ws_call *call, int count, const int64_t *values) {
    ws_executor *self = call->frame->executor;
    const ws_planned_call *planned = call->frame->planned;
    WS_EXPECT(call, count == planned->bind_count);
    for (int i = 0; i < count; i++) self->sizes[planned->binds[i]] = values[i];
    WS_TRY(compute_sizes(self, planned->once_bound));
    for (int i = planned->input_count; i < planned->input_count + planned->output_count; i++)
        WS_TRY(resolve(self, &planned->operands[i], EXTEND, &call->frame->operands[i]));
    return WS_OK;
}

static ws_code *code_of(const ws_executor *self, const ws_planned_call *planned) {
    return __atomic_load_n(&self->plan->functions[planned->function], __ATOMIC_ACQUIRE);
}

static ws_status run_call(ws_executor *self, const ws_planned_call *planned, ws_team *team, ws_buffer *scratch) {
    double began = team->timed ? ws_os_seconds() : 0, waited_before = team->waited;
    ws_tensor operands[WS_MAX_OPERANDS];
    ws_parameter parameters[WS_MAX_PARAMETERS];
    WS_TRY(compute_sizes(self, planned->before));
    for (int i = 0; i < planned->input_count + planned->output_count; i++) {
        if (i >= planned->input_count && planned->bind_count)
            operands[i] = (ws_tensor){0};
        else
            WS_TRY(resolve(self, &planned->operands[i], i < planned->input_count ? READ : WRITE, &operands[i]));
    }
    for (int i = 0; i < planned->parameter_count; i++) {
        parameters[i] = planned->parameters[i].value;
        if (!planned->parameters[i].is_real) parameters[i].size = self->sizes[parameters[i].size];
    }
    struct ws_frame frame = {self, planned, operands};
    ws_call call = {.kernel = planned->kernel,
                    .code = code_of(self, planned),
                    .sgemm = self->plan->sgemm,
                    .inputs = operands,
                    .outputs = operands + planned->input_count,
                    .parameters = parameters,
                    .input_count = planned->input_count,
                    .output_count = planned->output_count,
                    .parameter_count = planned->parameter_count,
                    .pieces = self->request.pieces,
                    .piece_count = self->request.piece_count,
                    .team = team,
                    .scratch = scratch,
                    .text = &self->text,
                    .pager = self->plan->pager,
                    .frame = &frame,
                    .l2_bytes = self->l2_bytes};
    WS_TRY(planned->run(&call));
    if (team->timed) {
        ws_call_profile *record = &self->profile[planned->number];
        record->label = planned->label;
        record->runs++;
        record->seconds += ws_os_seconds() - began;
        record->waited += team->waited - waited_before;
        record->bytes_read += call.bytes_read;
        record->operations += call.operations;
    }
    return self->watch && team == &self->team && !team->stopped ? self->watch(self->watcher, planned, &call) : WS_OK;
}

static ws_status add_advice(ws_status status, const char *advice) {
    if (status == WS_DAMAGED || !*advice) return status;
    char cause[WS_MESSAGE_BYTES];
    return ws_fail(status, "%.300s %s", strcpy(cause, ws_last_error()), advice);
}

/* Runs a generated function in the place of the calls after it. They are left to explain any failure. */
static bool takes_shortcut(ws_executor *self, const ws_planned_call *call, ws_team *team, ws_buffer *scratch) {
    if (!code_of(self, call) || run_call(self, call, team, scratch) != WS_OK) return false;
    for (int i = 1; i <= call->stands_for; i++)
        if (compute_sizes(self, call[i].before) != WS_OK) return false;
    return true;
}

static ws_status run_task(ws_executor *self, const ws_task *task, ws_team *team, ws_buffer *scratch) {
    for (const ws_planned_call *call = task->calls; call < task->calls + task->call_count && !team->stopped; call++) {
        ws_status status = WS_OK;
        if (!call->stands_for)
            status = run_call(self, call, team, scratch);
        else if (takes_shortcut(self, call, team, scratch))
            call += call->stands_for;
        else
            status = compute_sizes(self, call->before);
        if (status != WS_OK) return add_advice(status, call->advice);
    }
    return WS_OK;
}

static void run_task_alone(void *job, int64_t task, int thread) {
    ws_executor *self = job;
    ws_team alone = {.threads = 1, .timed = self->team.timed};
    if (run_task(self, &self->stage->tasks[task], &alone, &self->scratch[thread]) != WS_OK) self->a_task_failed = true;
}

/* Whether a thread for each task is quicker than taking them in turn, where each call may spread over the pool. */
static bool pays_to_run_at_once(ws_executor *self, const ws_stage *stage) {
    if (stage->task_count == 1 || self->team.threads == 1) return false;
    if (self->plan->pager) return false; /* which is for one thread */
    if (!stage->has_costs) return true;
    if (compute_sizes(self, stage->before) != WS_OK) return false;
    const double threads = self->team.threads;
    double total = 0, longest = 0, in_turn = 0;
    for (const ws_task *task = stage->tasks; task < stage->tasks + stage->task_count; task++) {
        double cost = (double)self->sizes[task->cost], divisible = (double)self->sizes[task->divisible_cost];
        double saved = divisible - divisible / threads - SHARING_COST * task->call_count;
        total += cost, in_turn += saved > 0 ? cost - saved : cost;
        if (cost > longest) longest = cost;
    }
    /* The long tasks go in rounds, of which the last may leave threads idle. */
    int long_ones = 0;
    double long_total = 0;
    for (const ws_task *task = stage->tasks; task < stage->tasks + stage->task_count; task++)
        if (2 * (double)self->sizes[task->cost] >= longest) long_ones++, long_total += (double)self->sizes[task->cost];
    double rounds = ceil(long_ones / threads) * long_total / long_ones;
    return fmax(fmax(longest, rounds), total / threads) + SHARING_COST < in_turn;
}

static ws_status run_tasks(ws_executor *self, const ws_stage *stage) {
    if (pays_to_run_at_once(self, stage)) {
        self->stage = stage;
        self->a_task_failed = false;
        self->text.is_shared = true;
        ws_parallel(&self->team, stage->task_count, run_task_alone, self);
        self->text.is_shared = false;
        /* Otherwise they run again, in turn, so that no race decides which failure is reported. */
        if (!self->a_task_failed) return WS_OK;
    }
    for (int i = 0; i < stage->task_count; i++) WS_TRY(run_task(self, &stage->tasks[i], &self->team, self->scratch));
    return WS_OK;
}

static ws_status run_stages(ws_executor *self, const ws_stage *stages, int count);

static ws_status run_repeat(ws_executor *self, const ws_stage *stage) {
    WS_TRY(compute_sizes(self, stage->before));
    int64_t *sizes = self->sizes, trips = sizes[stage->trips], done = 0;
    for (; done < trips && done < MOST_TRIPS && sizes[stage->proceed] && !self->team.stopped; done++) {
        if (++self->trips > MOST_TRIPS_IN_RUN)
            return ws_fail(WS_INVALID, "The loops of a request need over %d iterations. Send fewer rows.",
                           MOST_TRIPS_IN_RUN);
        sizes[stage->counter] = done;
        WS_TRY(run_stages(self, stage->stages, stage->stage_count));
        ws_ask_whether_to_stop(&self->team);
    }
    sizes[stage->counter] = done;
    return WS_OK;
}

static ws_status run_stages(ws_executor *self, const ws_stage *stages, int count) {
    for (int i = 0; i < count && !self->team.stopped; i++)
        WS_TRY(stages[i].repeats ? run_repeat(self, &stages[i]) : run_tasks(self, &stages[i]));
    return WS_OK;
}

static ws_status run_request(ws_executor *self, const ws_entry *entry) {
    WS_TRY(ws_team_begin(&self->team));
    ws_status status = run_stages(self, entry->stages, entry->stage_count);
    ws_team_end(&self->team);
    if (self->team.stopped) return ws_fail(WS_INTERRUPTED, "The run was interrupted.");
    return status == WS_OK ? compute_sizes(self, entry->of_outputs) : status;
}

static ws_status execute(ws_executor *self, const ws_request *request) {
    WS_TRY(admit(self, request));
    ws_pager *pager = self->plan->pager;
    if (pager) WS_TRY(ws_pager_begin(pager));
    ws_status status = run_request(self, request->entry);
    if (pager) ws_pager_end(pager);
    return status;
}

ws_status ws_execute(ws_executor *self, const ws_request *request) {
    const bool has_leftovers = self->allowance.taken > self->text.buffer.bytes;
    const size_t text_used = self->text.used;
    ws_status status = execute(self, request);
    /* What earlier runs left must not count against this one. A run with pieces has changed them, and can't repeat. */
    if (status != WS_NO_MEMORY || !has_leftovers || request->piece_count) return status;
    free_slots_and_scratch(self);
    self->text.used = text_used;
    return execute(self, request);
}
