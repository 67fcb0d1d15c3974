// Writes what the device is asked to do to the file NULL_GPU_LOG, as a JSON object on each line.
#include <cstdio>
#include <cstdlib>

#include "null_gpu.h"

namespace null_gpu {
namespace {

struct Log {
  FILE* file;

  Log() {
    const char* path = getenv("NULL_GPU_LOG");
    file = fopen(path ? path : "/dev/null", "a");  // a child process adds to it
    setvbuf(file, nullptr, _IOLBF, 0);  // so that a crash loses nothing, and a fork repeats nothing
  }
};

void write(const char* line) { fprintf(the<Log>().file, "%s\n", line); }

}  // namespace

Line::Line(const char* call) : json_(std::string("{\"call\": \"") + call + '"') {}

Line::~Line() { write((json_ + '}').c_str()); }

Line& Line::text(const char* field, const char* value) {
  json_ += std::string(", \"") + field + "\": \"" + value + '"';
  return *this;
}

Line& Line::number(const char* field, size_t value) {
  json_ += std::string(", \"") + field + "\": " + std::to_string(value);
  return *this;
}

Line& Line::on(cudaStream_t stream) {
  return number("stream", reinterpret_cast<size_t>(stream)).number("graph", graph_of(stream));
}

extern "C" {

void null_gpu_write(const char* line) { write(line); }

// For those stubs of build.py whose work would otherwise be missing from the log in silence.
void null_gpu_unmodelled(const char* name) { Line("unmodelled").text("name", name); }

}  // extern "C"
}  // namespace null_gpu
