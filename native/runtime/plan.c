#include "runtime/plan.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/os.h"

enum { VERSION = 3, DEEPEST_REPEAT = 64, MOST_SLOTS = 1 << 20, MOST_HEADS = 1 << 12, WIDEST_HEAD = 1 << 12 };
/* No record takes more than this many bytes of the arena for each byte of the file. */
enum { ARENA_PER_BYTE = 16 };
static const char MAGIC[8] = "WSPLAN\0", OTHER_VERSION[] = "its version is unknown";

/* For each slot and output: the latest task to use it, and the latest to write it. Tasks count from 1. */
typedef struct {
    int user, writer;
} buffer_use;

/* After the first fault every read gives zero, so the parser checks once, at the end. */
typedef struct {
    const uint8_t *at, *end;
    uint8_t *free, *free_end;
    const char *fault;
    ws_plan *plan;
    ws_memory *blobs;
    ws_tensor *weights; /* `data` is what operands get */
    const ws_memory *weight_bytes;
    buffer_use *uses; /* for all entries, since tasks count through the whole plan */
    int blob_count, weight_count, tasks_read;
} reader;

static int64_t refuse(reader *in, const char *fault) {
    if (!in->fault) in->fault = fault;
    in->at = in->end;
    return 0;
}

static int64_t word(reader *in) {
    int64_t value;
    if (in->end - in->at < 8) return refuse(in, "it is cut short");
    memcpy(&value, in->at, 8);
    in->at += 8;
    return value;
}

static int below(reader *in, int64_t limit) {
    int64_t value = word(in);
    return (int)(value >= 0 && value < limit ? value : refuse(in, "a number is out of range"));
}

static void *allocate(reader *in, size_t bytes) {
    void *taken = in->free;
    bytes = (bytes + 7) / 8 * 8;
    if (bytes > (size_t)(in->free_end - in->free)) return refuse(in, "its counts exceed its size"), NULL;
    in->free += bytes;
    return taken;
}

/* Reads a count, and makes room for that many records. */
static void *records(reader *in, int *count, size_t record_bytes) {
    *count = below(in, (in->end - in->at) / 8);
    void *room = allocate(in, (size_t)*count * record_bytes);
    if (!room) *count = 0;
    return room;
}

static void read_blobs(reader *in) {
    in->blobs = records(in, &in->blob_count, sizeof(ws_memory));
    for (int i = 0; i < in->blob_count && !in->fault; i++) {
        size_t bytes = (size_t)below(in, (in->end - in->at) / 8 * 8 - 7);
        char *copy = allocate(in, bytes + 1); /* the arena is zeroed, so a name ends in a zero */
        if (in->fault) return;
        in->blobs[i] = (ws_memory){memcpy(copy, in->at, bytes), bytes};
        in->at += (bytes + 7) / 8 * 8;
    }
}

static const char *read_name(reader *in) {
    int index = below(in, in->blob_count);
    return in->fault ? "" : in->blobs[index].data;
}

static ws_type read_type(reader *in) {
    ws_type type = WS_F32;
    if (ws_type_named(read_name(in), &type) != WS_OK) refuse(in, "it names an unknown type");
    return type;
}

static bool is_paged(const reader *in, int weight) {
    return !in->weight_bytes[weight].data && in->weight_bytes[weight].bytes;
}

static void read_weight(reader *in, int index) {
    ws_tensor *weight = &in->weights[index];
    in->plan->weight_names[index] = read_name(in);
    weight->type = read_type(in);
    weight->packed = below(in, 2);
    weight->rank = below(in, WS_MAX_RANK + 1);
    for (int axis = 0; axis < weight->rank; axis++) weight->shape[axis] = word(in);
    size_t bytes;
    if (!ws_tensor_bytes(weight, &bytes) || bytes != in->weight_bytes[index].bytes)
        refuse(in, "a weight has the wrong size");
    if (weight->packed && (uintptr_t)in->weight_bytes[index].data % 64)
        refuse(in, "panels are not aligned to 64 bytes");
    weight->data = (void *)in->weight_bytes[index].data;
    if (!is_paged(in, index)) return;
    if (!weight->packed || weight->rank > 3) refuse(in, "it pages what is no matrix");
    if (in->fault) return;
    const int64_t *last = weight->shape + weight->rank - 1;
    ws_stack *stack = weight->data = &in->plan->stacks[in->plan->stack_count++];
    *stack = (ws_stack){.weight = index,
                        .type = weight->type,
                        .is_table = weight->rank == 2,
                        .matrices = weight->rank == 2 ? 1 : weight->shape[0],
                        .rows = last[-1],
                        .columns = *last};
}

static void read_cache(reader *in, ws_cache_shape *cache) {
    if ((cache->heads = below(in, MOST_HEADS + 1))) {
        cache->key_width = below(in, WIDEST_HEAD + 1);
        cache->value_width = below(in, WIDEST_HEAD + 1);
        cache->window = below(in, INT32_MAX);
        if (!cache->key_width || !cache->value_width) refuse(in, "a cache is empty");
        return;
    }
    cache->state_values = below(in, INT32_MAX);
    cache->short_limit = below(in, WS_MAX_POSITIONS + 1);
    if (word(in) || !cache->state_values == !cache->short_limit) refuse(in, "a cache is empty");
}

static void read_sizes(reader *in, ws_entry *entry) {
    entry->sizes = records(in, &entry->size_count, sizeof(ws_size));
    for (int i = 0; i < entry->size_count; i++) {
        ws_size *size = &entry->sizes[i];
        size->op = (ws_operator)below(in, WS_NOT_ONE + 1);
        size->left = size->op < WS_PLUS ? word(in) : below(in, i);
        size->right = size->op < WS_PLUS ? word(in) : below(in, i);
    }
}

static ws_size_range read_range(reader *in, const ws_entry *entry) {
    int first = below(in, entry->size_count + 1);
    return (ws_size_range){first, below(in, entry->size_count + 1)};
}

static int read_symbol(reader *in, const ws_entry *entry) {
    int index = below(in, entry->size_count);
    if (!in->fault && entry->sizes[index].op != WS_SYMBOL) refuse(in, "it binds what is no symbol");
    return index;
}

static void read_view(reader *in, const ws_entry *entry, ws_operand *operand) {
    operand->type = (uint8_t)read_type(in);
    operand->rank = (uint8_t)below(in, WS_MAX_RANK + 1);
    for (int axis = 0; axis < operand->rank; axis++) operand->sizes[axis] = below(in, entry->size_count);
}

static ws_port *read_ports(reader *in, const ws_entry *entry, ws_space space, int *count) {
    ws_port *ports = records(in, count, sizeof(ws_port));
    for (int i = 0; i < *count; i++) {
        ports[i].name = read_name(in);
        ports[i].operand = (ws_operand){.space = space, .index = i};
        read_view(in, entry, &ports[i].operand);
    }
    return ports;
}

static void read_operand(reader *in, const ws_entry *entry, ws_operand *operand, bool written) {
    operand->space = (uint8_t)below(in, WS_ABSENT + 1);
    if (written && operand->space != WS_OUTPUT && operand->space != WS_SLOT) refuse(in, "a call writes to an input");
    if (operand->space == WS_ABSENT) return;
    int counts[] = {entry->input_count, entry->output_count, in->plan->slot_count, in->weight_count, in->blob_count};
    operand->index = below(in, counts[operand->space]);
    read_view(in, entry, operand);
    if (in->fault) return;
    if (operand->space == WS_CONSTANT) operand->fixed = in->blobs[operand->index];
    if (operand->space == WS_WEIGHT) {
        operand->fixed = (ws_memory){in->weights[operand->index].data, in->weight_bytes[operand->index].bytes};
        operand->packed = in->weights[operand->index].packed;
        if (operand->type != in->weights[operand->index].type) refuse(in, "a weight is read as another type");
    }
}

static bool same_buffer(const ws_operand *a, const ws_operand *b) {
    return a->space == b->space && a->index == b->index;
}

static bool is_aligned(const ws_operand *operand) {
    return operand->packed || (uintptr_t)operand->fixed.data % (size_t)ws_types[operand->type].block_bytes == 0;
}

static void read_call(reader *in, const ws_entry *entry, ws_planned_call *call) {
    call->number = in->plan->call_count++;
    call->kernel = read_name(in);
    call->label = read_name(in);
    call->advice = read_name(in);
    call->function = below(in, in->plan->function_count + 1);
    call->stands_for = below(in, INT32_MAX);
    if (!(call->run = ws_level_kernel(in->plan->level, call->kernel))) refuse(in, "it names an unknown kernel");
    int operands;
    call->operands = records(in, &operands, sizeof(ws_operand));
    if (operands > WS_MAX_OPERANDS) refuse(in, "a call has too many operands");
    call->output_count = below(in, operands + 1);
    call->input_count = operands - call->output_count;
    for (int i = 0; i < operands && !in->fault; i++) {
        read_operand(in, entry, &call->operands[i], i >= call->input_count);
        if (!is_aligned(&call->operands[i]) && !ws_reads_any_address(call->kernel))
            refuse(in, "a weight is not aligned to its elements");
        const ws_operand *operand = &call->operands[i];
        if (operand->space == WS_WEIGHT && !in->fault && is_paged(in, operand->index) && !ws_reads_pages(call->kernel))
            refuse(in, "it pages a weight that must stay in memory");
        for (int other = 0; i >= call->input_count && other < i; other++)
            if (same_buffer(&call->operands[i], &call->operands[other])) refuse(in, "a call writes what it reads");
    }
    call->parameters = records(in, &call->parameter_count, sizeof(ws_planned_parameter));
    if (call->parameter_count > WS_MAX_PARAMETERS) refuse(in, "a call has too many parameters");
    for (int i = 0; i < call->parameter_count; i++) {
        call->parameters[i].is_real = below(in, 2);
        call->parameters[i].value.size = call->parameters[i].is_real ? word(in) : below(in, entry->size_count);
    }
    call->before = read_range(in, entry);
    call->binds = records(in, &call->bind_count, sizeof(int32_t));
    for (int i = 0; i < call->bind_count; i++) call->binds[i] = read_symbol(in, entry);
    call->once_bound = read_range(in, entry);
}

static void check_independence(reader *in, const ws_task *task, int number, int first_of_stage) {
    for (const ws_planned_call *call = task->calls; call < task->calls + task->call_count && !in->fault; call++)
        for (int i = 0; i < call->input_count + call->output_count; i++) {
            const ws_operand *operand = &call->operands[i];
            if (operand->space != WS_SLOT && operand->space != WS_OUTPUT) continue;
            buffer_use *use = &in->uses[operand->index + (operand->space == WS_OUTPUT ? in->plan->slot_count : 0)];
            if (use->user < first_of_stage) use->user = number; /* the stage's first user stays on record */
            if (i >= call->input_count) use->writer = number;
            if (use->user != number && use->writer >= first_of_stage) refuse(in, "a stage's tasks share a slot");
        }
}

static void read_tasks(reader *in, const ws_entry *entry, ws_stage *stage) {
    stage->tasks = records(in, &stage->task_count, sizeof(ws_task));
    for (int t = 0, first = in->tasks_read + 1; t < stage->task_count && !in->fault; t++) {
        ws_task *task = &stage->tasks[t];
        task->calls = records(in, &task->call_count, sizeof(ws_planned_call));
        for (int c = 0; c < task->call_count && !in->fault; c++) {
            read_call(in, entry, &task->calls[c]);
            if (task->calls[c].stands_for >= task->call_count - c) refuse(in, "a call stands for more than follow it");
        }
        if (!in->fault) check_independence(in, task, ++in->tasks_read, first);
    }
    if (!stage->has_costs || in->fault) return;
    for (ws_task *task = stage->tasks; task < stage->tasks + stage->task_count; task++)
        task->cost = below(in, entry->size_count), task->divisible_cost = below(in, entry->size_count);
    stage->before = read_range(in, entry);
}

static ws_stage *read_stages(reader *in, const ws_entry *entry, int *count, int depth) {
    if (depth > DEEPEST_REPEAT) refuse(in, "its branches and loops nest too deeply");
    ws_stage *stages = records(in, count, sizeof(ws_stage));
    for (int i = 0; i < *count && !in->fault; i++) {
        ws_stage *stage = &stages[i];
        int kind = below(in, 3);
        stage->has_costs = kind == 2;
        if (!(stage->repeats = kind == 1)) {
            read_tasks(in, entry, stage);
            continue;
        }
        stage->trips = below(in, entry->size_count);
        stage->counter = read_symbol(in, entry);
        stage->proceed = below(in, entry->size_count);
        stage->before = read_range(in, entry);
        stage->stages = read_stages(in, entry, &stage->stage_count, depth + 1);
    }
    return stages;
}

static void read_entry(reader *in, ws_entry *entry) {
    ws_plan *plan = in->plan;
    entry->name = read_name(in);
    read_sizes(in, entry);
    entry->first_size = plan->size_count;
    plan->size_count += entry->size_count;
    entry->inputs = read_ports(in, entry, WS_INPUT, &entry->input_count);
    entry->of_inputs = read_range(in, entry);
    entry->outputs = read_ports(in, entry, WS_OUTPUT, &entry->output_count);
    entry->of_outputs = read_range(in, entry);
    if (entry->output_count > plan->most_outputs) plan->most_outputs = entry->output_count;
    entry->stages = read_stages(in, entry, &entry->stage_count, 0);
}

static void read_plan(reader *in, size_t weights_given) {
    ws_plan *plan = in->plan;
    int64_t magic = word(in);
    if (memcmp(&magic, MAGIC, 8)) refuse(in, "it is no plan");
    if (word(in) != VERSION) refuse(in, OTHER_VERSION);
    read_blobs(in);
    int text = below(in, in->blob_count);
    if (!in->fault) plan->text = in->blobs[text];
    in->weights = records(in, &in->weight_count, sizeof(ws_tensor));
    if ((size_t)in->weight_count != weights_given) refuse(in, "it has another number of weights");
    size_t paged = 0;
    for (int i = 0; i < in->weight_count && !in->fault; i++) paged += is_paged(in, i);
    plan->stacks = allocate(in, paged * sizeof(ws_stack));
    plan->weight_names = allocate(in, (size_t)in->weight_count * sizeof(char *));
    for (int i = 0; i < in->weight_count && !in->fault; i++) read_weight(in, i);
    plan->caches = records(in, &plan->cache_count, sizeof(ws_cache_shape));
    for (int i = 0; i < plan->cache_count; i++) read_cache(in, &plan->caches[i]);
    plan->slot_count = below(in, MOST_SLOTS);
    plan->function_count = below(in, (in->end - in->at) / 8);
    plan->functions = allocate(in, ((size_t)plan->function_count + 1) * sizeof *plan->functions);
    plan->entries = records(in, &plan->entry_count, sizeof(ws_entry));
    const size_t most_outputs = (size_t)(in->end - in->at) / 8;
    if (!(in->uses = calloc((size_t)plan->slot_count + most_outputs + 1, sizeof *in->uses)))
        refuse(in, "there is no memory to check it");
    for (int i = 0; i < plan->entry_count && !in->fault; i++) read_entry(in, &plan->entries[i]);
    free(in->uses);
    if (in->at != in->end) refuse(in, "bytes follow its end");
}

ws_status ws_plan_load(ws_memory bytes, const ws_memory *weights, size_t weight_count, const ws_level *level,
                       ws_plan **out) {
    if (bytes.bytes > INT32_MAX) return ws_fail(WS_DAMAGED, "The plan is larger than 2 GiB.");
    ws_buffer arena = {0};
    WS_TRY(ws_buffer_reserve(&arena, sizeof(ws_plan) + bytes.bytes * ARENA_PER_BYTE));
    reader in = {.at = bytes.data, .end = (const uint8_t *)bytes.data + bytes.bytes, .weight_bytes = weights};
    in.free = arena.data, in.free_end = in.free + arena.bytes;
    in.plan = allocate(&in, sizeof(ws_plan));
    in.plan->level = level, in.plan->arena = arena;
    read_plan(&in, weight_count);
    if (in.fault) ws_buffer_free(&arena);
    if (in.fault == OTHER_VERSION) return ws_fail(WS_STALE, "The plan is from another release of Woodstar.");
    if (in.fault) return ws_fail(WS_DAMAGED, "The plan is damaged: %s.", in.fault);
    *out = in.plan;
    return WS_OK;
}

void ws_plan_free(ws_plan *plan) {
    if (!plan) return;
    ws_buffer arena = plan->arena;
    ws_pager_free(plan->pager);
    ws_os_unmap((void *)plan->code.data, plan->code.bytes);
    ws_buffer_free(&arena);
}

ws_status ws_plan_install(ws_plan *plan, ws_memory code, const int64_t *offsets, size_t count) {
    bool fits = !plan->code.data && count == (size_t)plan->function_count;
    for (size_t i = 0; i < count; i++) fits &= offsets[i] < (int64_t)code.bytes;
    if (!fits) return ws_fail(WS_INVALID, "The generated code does not fit the plan.");
    if (!code.bytes) return WS_OK;
    const char *start = ws_os_map_code(code.data, code.bytes);
    if (!start) return ws_fail(WS_NO_MEMORY, "The system does not let this process run generated code.");
    plan->code = (ws_memory){start, code.bytes};
    for (size_t i = 0; i < count; i++)
        if (offsets[i] >= 0)
            __atomic_store_n(&plan->functions[i + 1], (ws_code *)(uintptr_t)(start + offsets[i]), __ATOMIC_RELEASE);
    return WS_OK;
}

ws_status ws_plan_entry(const ws_plan *plan, const char *name, const ws_entry **out) {
    for (*out = plan->entries; *out < plan->entries + plan->entry_count; ++*out)
        if (!strcmp((*out)->name, name)) return WS_OK;
    return ws_fail(WS_INVALID, "The plan has no entry named %s.", name);
}
