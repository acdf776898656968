// `docs` on GitHub's 13 MB document: how fast it answers, and how often it is right.
import { join } from "node:path";
import { test } from "node:test";
import { folder, megabytes, root } from "../tests/support/runcell.mjs";

import { benchTool, medians, overStdio, row, timed } from "./support.mjs";

// The tasks and their right answers are model-labelled. The ranking was tuned on the first set, and never on the second.
const tasks = {
  "list the open issues of a repository": "issues.listForRepo",
  "open a new pull request": "pulls.create",
  "merge a pull request": "pulls.merge",
  "comment on an issue": "issues.createComment",
  "read a file from a repository": "repos.getContent",
  "who am I signed in as": "users.getAuthenticated",
  "list the members of an organization": "orgs.listMembers",
  "star a repository": "activity.starRepoForAuthenticatedUser",
  "get the latest release": "repos.getLatestRelease",
  "cancel a running workflow": "actions.cancelWorkflowRun",
  "add labels to an issue": "issues.addLabels",
  "fork a repository": "repos.createFork",
  "search for code": "search.code",
  "list the branches of a repo": "repos.listBranches",
  "compare two commits": "repos.compareCommits",
  "which files did a pull request change": "pulls.listFiles",
  "delete a gist": "gists.delete",
  "check my rate limit": "rateLimit.get",
  "invite a collaborator to a repository": "repos.addCollaborator",
  "download the logs of a workflow job": "actions.downloadJobLogsForWorkflowRun",
};
const unseen = {
  "close an issue": "issues.update",
  "list the commits on a pull request": "pulls.listCommits",
  "make a new repository in my organization": "repos.createInOrg",
  "remove a label from an issue": "issues.removeLabel",
  "rerun a failed workflow": "actions.reRunWorkflowFailedJobs",
  "show my notifications": "activity.listNotificationsForAuthenticatedUser",
  "request reviewers for a pull request": "pulls.requestReviewers",
  "rename a branch": "repos.renameBranch",
  "upload a release asset": "repos.uploadReleaseAsset",
  "who follows this user": "users.listFollowersForUser",
  "what languages does a repo use": "repos.listLanguages",
  "lock an issue": "issues.lock",
  "add a webhook to a repository": "repos.createWebhook",
  "list the teams in an org": "teams.list",
  "get the readme": "repos.getReadme",
  "transfer a repository to another owner": "repos.transfer",
  "create a milestone": "issues.createMilestone",
  "list dependabot alerts for a repository": "dependabot.listAlertsForRepo",
  "render markdown": "markdown.render",
  "find users by name": "search.users",
};
const github = [
  "--allow-writes",
  "--api",
  `github=${benchTool("node_modules/@octokit/openapi/generated/api.github.com.json")}`,
];

test("the first search, beside GitHub's GraphQL schema", async () => {
  const graphql = (ending) => {
    const schema = join(root, `node_modules/@octokit/graphql-schema/schema.${ending}`);
    const config = `[graphql.github]\nurl = "http://127.0.0.1:9"\nschema = "${schema}"`;
    return ["--allow-writes", "--config", join(folder({ "c.toml": config }), "c.toml")];
  };
  const firstSearch = (flags) => async () => {
    const agent = await overStdio(flags);
    await agent.call("docs", { search: "merge a pull request" });
    agent.child.kill();
  };
  const [openapi, ...others] = await medians(
    15,
    [github, graphql("graphql"), graphql("json")].map(firstSearch),
  );
  row(
    "OpenAPI, SDL, introspection, and their ratios",
    openapi,
    ...others,
    ...others.map((time) => time / openapi),
  );
});

test("search", async () => {
  const searches = Object.keys(tasks);
  let agent;
  const starts = [];
  for (let round = 0; round < 9; round++) {
    agent?.child.kill();
    starts.push(
      await timed(async () =>
        (agent = await overStdio(github)).call("docs", { search: searches[0] }),
      ),
    );
  }
  row("first search from process start, ms", starts.sort((a, b) => a - b)[4]);
  const [later, trivial] = await medians(200, [
    (round) => agent.call("docs", { search: searches[round % 20] }),
    () => agent.call("run", { code: "1" }),
  ]);
  row("later search, trivial run, ratio", later, trivial, later / trivial);
  for (const [name, set] of Object.entries({ tasks, unseen })) {
    let right = 0;
    for (const [search, answer] of Object.entries(set)) {
      const found = [
        ...(await agent.call("docs", { search })).text.matchAll(/^#+ .*?github\.([\w.]+)/gm),
      ].map(([, path]) => path);
      if (found.slice(0, 3).includes(answer)) right++;
      else console.log(`missed "${search}": ${found.slice(0, 3)}`);
    }
    row(`${name}: right among the first three, of 20`, `${right}`);
  }
  row("server's peak, MB", megabytes(agent.child.pid, "VmHWM"));
  const size = async (args) =>
    `${JSON.stringify(await (await overStdio(args)).send("tools/list", {})).length}`;
  row(
    "tools/list bytes: no source, code, direct",
    await size(["--allow-writes"]),
    await size(github),
    await size([...github, "--tools", "direct"]),
  );
});
