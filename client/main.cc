// kvctl: parses the command line, and turns errors into exit codes.
#include <CLI/CLI.hpp>
#include <csignal>

#include "client/commands/commands.h"
#include "client/commands/live_view.h"
#include "common/base/files.h"
#include "common/base/spelling.h"
#include "common/reader/built_in.h"
#include "common/reader/override_flags.h"

namespace kvlab {
namespace {

enum class Takes { kNothing, kSource, kExperiment, kNamedExperiment, kTwoArms, kRig, kFile, kName };
enum class Prints { kNoTable, kListing, kResults };

struct Command {
  const char* name;
  ExitCode (*run)(const Options&);
  Takes takes;
  Prints prints;
  const char* help;
};

constexpr Command kCommands[] = {
    {"new", NewCommand, Takes::kName, Prints::kNoTable,
     "Write an experiment and a script to start from"},
    {"plan", PlanCommand, Takes::kSource, Prints::kListing,
     "Say what an experiment needs, without running it"},
    {"quantizers", QuantizersCommand, Takes::kNothing, Prints::kListing,
     "List the presets of published formats, with their bits"},
    {"submit", SubmitCommand, Takes::kSource, Prints::kNoTable,
     "Queue an experiment and print its id"},
    {"run", RunCommand, Takes::kSource, Prints::kResults, "Submit, watch, then print the results"},
    {"search", SearchCommand, Takes::kSource, Prints::kListing,
     "Find the best cache for a budget of bits"},
    {"results", ResultsCommand, Takes::kExperiment, Prints::kResults, "Print the results so far"},
    {"report", ReportCommand, Takes::kExperiment, Prints::kNoTable,
     "Write the results as one page, with plots"},
    {"compare", CompareCommand, Takes::kTwoArms, Prints::kListing, "Compare two arms span by span"},
    {"worst", WorstCommand, Takes::kNothing, Prints::kListing,
     "Show the tokens that an arm hurts most"},
    {"list", ListCommand, Takes::kNothing, Prints::kListing, "List the experiments"},
    {"id", IdCommand, Takes::kExperiment, Prints::kNoTable, "Print the id that a name stands for"},
    {"status", StatusCommand, Takes::kExperiment, Prints::kListing, "List an experiment's jobs"},
    {"watch", WatchCommand, Takes::kExperiment, Prints::kNoTable, "Show progress until it ends"},
    {"wait", WaitCommand, Takes::kExperiment, Prints::kNoTable, "Wait quietly until it ends"},
    {"retry", RetryCommand, Takes::kExperiment, Prints::kNoTable,
     "Queue failed and cancelled jobs again"},
    {"show", ShowCommand, Takes::kExperiment, Prints::kNoTable,
     "Print an experiment as it was submitted"},
    {"workers", WorkersCommand, Takes::kNothing, Prints::kListing, "List the workers"},
    {"web", WebCommand, Takes::kNothing, Prints::kNoTable, "Serve a live page of the lab"},
    {"cancel", CancelCommand, Takes::kNamedExperiment, Prints::kNoTable,
     "Stop an experiment, keeping its results"},
    {"delete", DeleteCommand, Takes::kNothing, Prints::kNoTable,
     "Delete finished experiments, with their results"},
    {"disk", DiskCommand, Takes::kNothing, Prints::kListing,
     "Say how much room the database and each experiment take"},
    {"drain", DrainCommand, Takes::kRig, Prints::kNoTable,
     "Let a rig's workers finish their jobs and leave"},
    {"backup", BackupCommand, Takes::kFile, Prints::kNoTable,
     "Copy the live database to a new file"},
    {"dump", DumpCommand, Takes::kSource, Prints::kNoTable,
     "Write one span's queries, keys and values as .npy files"},
    {"tables", TablesCommand, Takes::kExperiment, Prints::kNoTable,
     "Write an experiment's fitted tables as .npy files"},
};

using Words = std::vector<std::string>;

size_t PlaceOf(const std::string& flag, const std::string& word, const Words& words) {
  const auto found = std::ranges::find(words, LowerAscii(word));
  if (found == words.end()) Refuse("{} is {}; {}", flag, Quoted(word), Alternatives(word, words));
  return found - words.begin();
}

// `words` are in the order of the enumeration's values.
template <typename Value, typename Enum = Value>
void AddChoice(CLI::App& app, const std::string& flag, Value& value, const Words& words,
               const std::string& help) {
  const auto choose = [=, &value](const std::string& word) {
    value = static_cast<Enum>(PlaceOf(flag, word, words));
  };
  app.add_option_function<std::string>(flag, choose, help)
      ->type_name(CLI::detail::join(words, "|"));
}

void AddQueueing(CLI::App& app, SubmitOptions& queueing) {
  app.add_option("--priority", queueing.priority, "Higher runs first (default: 0)")->type_name("N");
  app.add_option("--device", queueing.device,
                 "Run only on workers whose device's name contains this, such as cuda or H100");
  app.add_flag("--fresh", queueing.fresh, "Compute every job, reusing no earlier result");
}

void AddDump(CLI::App& app, Options& options) {
  constexpr int kPriority = 100;  // Somebody is waiting for it.
  app.preparse_callback([&options](size_t /*words*/) { options.queueing.priority = kPriority; });
  app.get_option("--priority")
      ->description(fmt::format("Higher runs first (default: {})", kPriority));
  app.get_option("--arms")->group("");
  app.add_option("--span", options.dump.span,
                 "The token at which the span ends (default: the experiment's first end)")
      ->type_name("END");
  app.add_option("--layers", options.dump.layers,
                 "Such as 3,7, or -1 for the last (default: every layer with a cache)")
      ->type_name("N,...");
  app.add_option("--arm", options.dump.arm, "Run under this arm, and add its decoded cache")
      ->type_name("ARM");
}

void AddSearch(CLI::App& app, Options& options) {
  SearchFlags& flags = options.search;
  const auto add_list = [&](const char* flag, std::vector<double>& list, const char* help) {
    app.add_option(flag, list, help)->delimiter(',')->allow_extra_args(false)->type_name("X,...");
  };
  add_list("--bits", flags.bits,
           "The most bits per value that the cache may hold; several give a front");
  add_list("--cache-gib", flags.cache_gib, "The budget as the cache's size, with --at");
  app.add_option("--at", flags.at, "Count bits at so many tokens (default: the span's)")
      ->type_name("TOKENS");
  app.add_option("--minutes", flags.minutes,
                 "End within this time (default: once nothing improves)")
      ->type_name("M");
  app.add_option("--trials", flags.trials, "End before it would run more jobs than this")
      ->type_name("N");
  app.add_option("--seed", flags.seed, "Default: 1")->type_name("N");
  app.add_flag("--no-eviction")->description("Keep every token, as a search always does");
  const Words engines = NamesOf(Targets());
  app.add_option_function<std::string>(
         "--for",
         [engines, &flags](const std::string& word) {
           flags.target = &Targets()[PlaceOf("--for", word, engines)];
         },
         "Keep to what this engine runs, and print its flags")
      ->type_name(CLI::detail::join(engines, "|"));
  app.add_option("--card", flags.card, "The card that the engine will run on (default: RTX 3080)")
      ->type_name("NAME");
  app.preparse_callback([&options](size_t /*words*/) { options.target = "best.toml"; });
  app.add_option("-o,--output", options.target,
                 "The experiment file to write (default: best.toml). It replaces only a search's")
      ->type_name("FILE");
}

void AddList(CLI::App& app, ListFilter& filter) {
  app.add_flag("--rounds", filter.rounds, "Show the rounds of searches too");
  app.add_option("--name", filter.name, "Only those whose name contains this, in any case");
  const Words states{"queued", "running", "done", "failed", "cancelled"};
  app.add_option_function<Words>(
         "--state",
         [states, &filter](const Words& words) {
           for (const std::string& word : words)
             filter.states.push_back(
                 static_cast<ExperimentState>(PlaceOf("--state", word, states)));
         },
         "Only those in these states, of: " + CLI::detail::join(states, ", "))
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("STATE,...");
  app.add_option("--count", filter.count, "Only the latest so many")->type_name("N");
}

void AddReport(CLI::App& app, Options& options) {
  app.add_option_function<std::string>(
         "-o,--output", [&options](const std::string& file) { options.report_file = file; },
         "It is replaced (default: standard output)")
      ->type_name("FILE");
  AddChoice<std::optional<ReportFormat>, ReportFormat>(
      app, "--format", options.report_format, {"html", "markdown", "svg"},
      "svg is the plots against bits alone. Default: by FILE's extension, or html");
}

void AddCommand(CLI::App& program, const Command& command, Options& options) {
  CLI::App& app = *program.add_subcommand(command.name, command.help)->fallthrough();
  if (command.takes == Takes::kSource) {
    app.add_option(
           "experiment", options.experiment,
           "An experiment file, - for standard input, a stored experiment's id, or one of: " +
               CLI::detail::join(NamesOf(BuiltIns()), ", "))
        ->required(command.run != SearchCommand);
    AddOverrides(app, options.overrides);
    AddQueueing(app, options.queueing);
    if (command.run != DumpCommand && command.run != SearchCommand) {
      app.add_option_function<std::string>(
             "--extend", [&options](const std::string& id) { options.extend = id; },
             "Add the file's arms and bars to this experiment, as a new one")
          ->type_name("ID|NAME");
    }
  } else if (command.takes == Takes::kName) {
    app.add_option("name", options.target, "Writes NAME.toml and NAME.py")->required();
  } else if (command.takes == Takes::kRig) {
    app.add_option("rig", options.target, "A name that `kvctl workers` lists")->required();
  } else if (command.takes == Takes::kFile) {
    app.add_option("file", options.target, "It must not exist yet")->required();
  } else if (command.takes == Takes::kTwoArms) {
    app.add_option("A", options.arm_a, "ARM of the latest experiment, ID:ARM or NAME:ARM")
        ->required();
    app.add_option("B", options.arm_b, "The arm that A is held against, named likewise")
        ->required();
  } else if (command.takes != Takes::kNothing) {
    const bool required = command.takes == Takes::kNamedExperiment;
    app.add_option("id", options.experiment,
                   required
                       ? "An id, or a name for its latest run"
                       : "An id, or a name for its latest run (default: the latest experiment)")
        ->required(required);
  }
  if (command.run == PlanCommand) {
    // They change no plan, but a line for `submit` should work as it stands.
    for (const char* flag : {"--priority", "--fresh"}) app.get_option(flag)->group("");
  }
  if (command.run == DumpCommand) AddDump(app, options);
  if (command.run == SearchCommand) AddSearch(app, options);
  if (command.run == ReportCommand) AddReport(app, options);
  if (command.run == ListCommand) AddList(app, options.listed);
  if (command.run == DiskCommand) {
    app.add_flag("--rounds", options.listed.rounds, "Give each round of a search its own row");
  }
  if (command.run == DeleteCommand) {
    app.add_option("id", options.deleted, "Ids, or names for their latest runs");
    app.add_flag("--rounds", options.listed.rounds, "Delete every finished round of a search");
  }
  if (command.run == DumpCommand || command.run == TablesCommand) {
    app.add_option("-o,--output", options.target, "No file in it is replaced")
        ->type_name("FOLDER")
        ->required();
  }
  if (command.run == QuantizersCommand) {
    app.add_option("--head-dim", options.head_dim, "The head size (default: 128)")->type_name("N");
    app.add_option("--tokens", options.cached_tokens, "The tokens in the cache (default: 65536)")
        ->type_name("N");
  }
  if (command.run == WorstCommand) {
    app.add_option("arm", options.arm_a, "ARM of the latest experiment, ID:ARM or NAME:ARM")
        ->required();
    app.add_option("--count", options.count, "How many tokens (default: 20)")->type_name("N");
  }
  if (command.run == ResultsCommand) {
    app.add_option("--arms", options.shown_arms, "Only these, in the tables stats and tokens")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("NAME,...");
  }
  if (command.run == WebCommand) {
    app.add_option("--port", options.port, "On 127.0.0.1; 0 takes any free one")
        ->check(CLI::Range(0, 65535).description(""))
        ->capture_default_str()
        ->type_name("N");
  }
  if (command.run == StatusCommand) {
    app.add_flag("--attempts", options.attempts, "List every attempt rather than every job");
  }
  if (command.prints == Prints::kNoTable) return;
  AddChoice(app, "--format", options.format, {"table", "tsv", "csv", "json", "markdown"},
            "Default: table");
  if (command.prints == Prints::kListing) return;
  AddChoice(app, "--table", options.table,
            {"arms", "spans", "probes", "bars", "stats", "layers", "tokens"},
            "Default: arms and bars; spans in tsv and csv; all but tokens in json");
  app.add_flag("--check", options.check, "Exit with 3 if the verdict is FAIL");
}

ExitCode Main(int argc, char** argv) {
  Options options{.server = Environment("KVLAB_SERVER").value_or("")};
  CLI::App program("Measures what a KV-cache quantizer costs a language model.", "kvctl");
  program.set_version_flag("--version", "kvctl " KVLAB_VERSION);
  program
      .add_option("--server", options.server,
                  "The coordinator (default: KVLAB_SERVER, else a local one started on demand)")
      ->type_name("HOST:PORT");
  program.add_flag_callback("--progress-lines", LiveView::WriteForPrograms,
                            "Write progress for a program: 'progress', a fraction and a text");
  program.require_subcommand(0, 1);
  for (const Command& command : kCommands) AddCommand(program, command, options);
  Words names;
  for (const Command& command : kCommands) names.emplace_back(command.name);
  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& request) {
    program.exit(request);
    return ExitCode::kDone;
  } catch (const CLI::ParseError& error) {
    const Words unknown = program.remaining();
    if (program.get_subcommands().empty() && !unknown.empty() && !unknown[0].starts_with('-')) {
      Refuse("there is no command {}; {}", Quoted(unknown[0]), Alternatives(unknown[0], names));
    }
    Refuse("{}; see --help", error.what());
  }
  for (const Command& command : kCommands) {
    if (program.got_subcommand(command.name)) return command.run(options);
  }
  std::fputs(program.help().c_str(), stderr);
  return ExitCode::kBadInput;
}

}  // namespace
}  // namespace kvlab

int main(int argc, char** argv) {
  using kvlab::ExitCode;
  std::signal(SIGXFSZ, SIG_IGN);  // A write past a file-size limit then fails as on a full disk.
  try {
    return static_cast<int>(kvlab::Main(argc, argv));
  } catch (const std::exception& error) {
    kvlab::Say(std::string("kvctl: ") + error.what());
    const auto* known = dynamic_cast<const kvlab::Error*>(&error);
    return static_cast<int>(known != nullptr ? kvlab::ExitCodeOf(*known) : ExitCode::kFailed);
  }
}
