#include "proto/model/fit_json.h"

#include "proto/text/json.h"

/* Leaves the object open. */
static void open_result(const filterd_spec *spec, const fit_result *result, filterd_bytes *out)
{
    filterd_json_raw(out, "{\"loglik\":");
    filterd_json_number(out, result->loglik);
    filterd_bytes_printf(out, ",\"ticks\":%zu,\"outliers\":%zu,\"converged\":%s,\"params\":{",
                         result->scored, result->outliers, result->converged ? "true" : "false");
    for (size_t i = 0, count = 0; i < spec->param_count; i++) {
        if (!spec->params[i].fit)
            continue;
        filterd_json_raw(out, count++ ? "," : "");
        filterd_json_string(out, spec->params[i].name.text);
        filterd_json_raw(out, ":{\"value\":");
        filterd_json_number(out, result->values[i]);
        filterd_json_raw(out, ",\"se\":");
        filterd_json_number(out, result->params[i].se);
        filterd_json_raw(out, "}");
    }
    filterd_json_raw(out, "}");
}

void fit_json(const likelihood *data, const fit_result *all, const stream_fit *each,
              filterd_bytes *out)
{
    open_result(data->spec, all, out);
    filterd_json_raw(out, each ? ",\"streams\":{" : "");
    for (size_t k = 0, count = 0; each && k < data->count; k++) {
        if (!each[k].fitted)
            continue;
        filterd_json_raw(out, count++ ? "," : "");
        filterd_json_string(out, data->series[k].key);
        filterd_json_raw(out, ":");
        open_result(data->spec, &each[k].result, out);
        filterd_json_raw(out, "}");
    }
    filterd_json_raw(out, each ? "}}" : "}");
}
