#include "runtime/executor.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/os.h"

enum { USUAL_L2_BYTES = 512 << 10 };

struct ws_executor {
    const ws_plan *plan;
    ws_team team;
    size_t l2_bytes;
    ws_buffer sizes, *slots;
    ws_buffer *scratch; /* one for each thread that may run a task */
    ws_call_profile *profile;
    int *cpus;

    const ws_request *request;
    const ws_stage *stage;
    _Atomic ws_status task_status; /* of the first task in a stage to fail */
    char task_message[WS_MESSAGE_BYTES];
};

ws_status ws_executor_new(const ws_plan *plan, const ws_executor_options *options, ws_executor **out) {
    if (options->threads < 1 || options->threads > WS_MAX_THREADS)
        return ws_fail(WS_INVALID, "threads must be from 1 to %d, not %d.", WS_MAX_THREADS, options->threads);
    for (int i = 0; i < options->cpu_count; i++)
        if (options->cpus[i] < 0 || options->cpus[i] >= WS_MAX_CPUS)
            return ws_fail(WS_INVALID, "A CPU's number must be below %d, not %d.", WS_MAX_CPUS, options->cpus[i]);
    ws_executor *self = calloc(1, sizeof *self);
    if (self) {
        self->plan = plan;
        self->slots = calloc((size_t)plan->slot_count + 1, sizeof(ws_buffer));
        self->scratch = calloc((size_t)options->threads, sizeof(ws_buffer));
        self->profile = calloc((size_t)plan->call_count + 1, sizeof(ws_call_profile));
        self->cpus = calloc((size_t)options->cpu_count + 1, sizeof(int));
    }
    if (!self || !self->slots || !self->scratch || !self->profile || !self->cpus)
        return ws_executor_free(self), ws_fail(WS_NO_MEMORY, "Out of memory for a context.");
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

void ws_executor_free(ws_executor *self) {
    if (!self) return;
    for (int i = 0; self->slots && i < self->plan->slot_count; i++) ws_buffer_free(&self->slots[i]);
    for (int i = 0; i < self->team.wanted; i++) ws_buffer_free(&self->scratch[i]);
    ws_buffer_free(&self->sizes);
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

static bool apply(ws_operator op, int64_t left, int64_t right, int64_t *result) {
    switch (op) {
    case WS_PLUS: return !__builtin_add_overflow(left, right, result);
    case WS_MINUS: return !__builtin_sub_overflow(left, right, result);
    case WS_TIMES: return !__builtin_mul_overflow(left, right, result);
    case WS_FLOOR_DIVIDE: return right > 0 && (*result = left / right - (left % right < 0), true);
    case WS_LEAST: return *result = left < right ? left : right, true;
    default: return *result = left > right ? left : right, true;
    }
}

static ws_status check_ports(const ws_port *ports, const ws_tensor *given, int count, const int64_t *sizes) {
    for (int i = 0; i < count; i++) {
        const ws_operand *port = &ports[i].operand;
        if (given[i].type != port->type || given[i].rank != port->rank)
            return ws_fail(WS_INVALID, "%s must be %s with %d axes, not %s with %d.", ports[i].name,
                           ws_types[port->type].name, port->rank, ws_types[given[i].type].name, given[i].rank);
        for (int axis = 0; axis < port->rank; axis++)
            if (given[i].shape[axis] != sizes[port->sizes[axis]])
                return ws_fail(WS_INVALID, "Axis %d of %s must have size %lld, not %lld.", axis, ports[i].name,
                               (long long)sizes[port->sizes[axis]], (long long)given[i].shape[axis]);
    }
    return WS_OK;
}

/* Binds the symbols to the inputs' sizes, works out every other size, and checks the request against them. */
static ws_status compute_sizes(ws_executor *self, const ws_request *request) {
    const ws_entry *entry = request->entry;
    if (request->input_count != entry->input_count || request->output_count != entry->output_count)
        return ws_fail(WS_INVALID, "%s has %d inputs and %d outputs, not %d and %d.", entry->name, entry->input_count,
                       entry->output_count, request->input_count, request->output_count);
    WS_TRY(ws_buffer_reserve(&self->sizes, (size_t)entry->size_count * sizeof(int64_t)));
    int64_t *sizes = self->sizes.data;
    for (int i = 0; i < entry->size_count; i++) sizes[i] = entry->sizes[i].left;
    /* Backwards, so that the first input to use a symbol has the last word. */
    for (int i = entry->input_count - 1; i >= 0; i--) {
        const ws_operand *port = &entry->inputs[i].operand;
        for (int axis = 0; axis < port->rank && axis < request->inputs[i].rank; axis++)
            if (entry->sizes[port->sizes[axis]].op == WS_SYMBOL)
                sizes[port->sizes[axis]] = request->inputs[i].shape[axis];
    }
    for (int i = 0; i < entry->size_count; i++) {
        const ws_size *size = &entry->sizes[i];
        if (size->op >= WS_PLUS && !apply(size->op, sizes[size->left], sizes[size->right], &sizes[i]))
            return ws_fail(WS_INVALID, "The inputs' sizes make a size of %s overflow or divide by zero.", entry->name);
    }
    WS_TRY(check_ports(entry->inputs, request->inputs, entry->input_count, sizes));
    return check_ports(entry->outputs, request->outputs, entry->output_count, sizes);
}

static ws_status resolve(ws_executor *self, const ws_operand *operand, bool written, ws_tensor *tensor) {
    const int64_t *sizes = self->sizes.data;
    *tensor = (ws_tensor){NULL, operand->type, operand->packed, operand->rank, {0}};
    if (operand->space == WS_ABSENT) return WS_OK;
    for (int axis = 0; axis < operand->rank; axis++) tensor->shape[axis] = sizes[operand->sizes[axis]];
    size_t needed;
    if (!ws_tensor_bytes(tensor, &needed)) return ws_fail(WS_INVALID, "A tensor's size is negative or too large.");
    ws_bytes buffer = operand->fixed;
    if (operand->space == WS_SLOT) {
        ws_buffer *slot = &self->slots[operand->index];
        if (written) WS_TRY(ws_buffer_reserve(slot, needed));
        buffer = (ws_bytes){slot->data, slot->bytes};
    } else if (operand->space == WS_INPUT || operand->space == WS_OUTPUT) {
        const ws_tensor *port =
            (operand->space == WS_INPUT ? self->request->inputs : self->request->outputs) + operand->index;
        buffer.data = port->data;
        ws_tensor_bytes(port, &buffer.bytes);
    }
    if (needed > buffer.bytes) return ws_fail(WS_DAMAGED, "The plan reads or writes beyond the end of a buffer.");
    /* An empty tensor may come without an address, but only an absent one may go on without. */
    tensor->data = buffer.data ? (void *)buffer.data : self;
    return WS_OK;
}

static ws_status run_call(ws_executor *self, const ws_planned_call *planned, ws_team *team, ws_buffer *scratch) {
    double began = team->timed ? ws_os_seconds() : 0, waited_before = team->waited;
    ws_tensor operands[WS_MAX_OPERANDS];
    ws_parameter parameters[WS_MAX_PARAMETERS];
    for (int i = 0; i < planned->input_count + planned->output_count; i++)
        WS_TRY(resolve(self, &planned->operands[i], i >= planned->input_count, &operands[i]));
    for (int i = 0; i < planned->parameter_count; i++) {
        parameters[i] = planned->parameters[i].value;
        if (!planned->parameters[i].is_real) parameters[i].size = ((int64_t *)self->sizes.data)[parameters[i].size];
    }
    ws_call call = {.kernel = planned->kernel,
                    .inputs = operands,
                    .outputs = operands + planned->input_count,
                    .parameters = parameters,
                    .input_count = planned->input_count,
                    .output_count = planned->output_count,
                    .parameter_count = planned->parameter_count,
                    .pieces = self->request->pieces,
                    .piece_count = self->request->piece_count,
                    .team = team,
                    .scratch = scratch,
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
    return WS_OK;
}

static ws_status run_task(ws_executor *self, const ws_task *task, ws_team *team, ws_buffer *scratch) {
    for (int i = 0; i < task->call_count && !team->stopped; i++) WS_TRY(run_call(self, &task->calls[i], team, scratch));
    return WS_OK;
}

static void run_task_alone(void *job, int64_t task, int thread) {
    ws_executor *self = job;
    ws_team alone = {.threads = 1, .timed = self->team.timed};
    ws_status status = run_task(self, &self->stage->tasks[task], &alone, &self->scratch[thread]), none = WS_OK;
    if (status != WS_OK && atomic_compare_exchange_strong(&self->task_status, &none, status))
        strcpy(self->task_message, ws_last_error());
}

static ws_status run_stage(ws_executor *self, const ws_stage *stage) {
    if (stage->task_count == 1) return run_task(self, stage->tasks, &self->team, self->scratch);
    self->stage = stage;
    self->task_status = WS_OK;
    ws_parallel(&self->team, stage->task_count, run_task_alone, self);
    return self->task_status == WS_OK ? WS_OK : ws_fail(self->task_status, "%s", self->task_message);
}

ws_status ws_execute(ws_executor *self, const ws_request *request) {
    self->request = request;
    WS_TRY(compute_sizes(self, request));
    WS_TRY(ws_team_begin(&self->team));
    ws_status status = WS_OK;
    for (int i = 0; i < request->entry->stage_count && status == WS_OK && !self->team.stopped; i++)
        status = run_stage(self, &request->entry->stages[i]);
    ws_team_end(&self->team);
    return self->team.stopped ? ws_fail(WS_INTERRUPTED, "The run was interrupted.") : status;
}
